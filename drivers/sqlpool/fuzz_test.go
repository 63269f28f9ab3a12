package sqlpool

import (
	"net/url"
	"strings"
	"testing"

	"github.com/pconn/pconn/keyhash"
)

// Whatever surrounds a password, the name of the pool does not show it, and strings that differ share no key.
func FuzzKeyOf(f *testing.F) {
	const secret = "s3cr3t9"
	f.Add("app", "db.example:5432/shop?search_path=a", "", "")
	f.Add("app", "[::1]/shop", "x/", "?y")
	f.Add("host=db user=app", "dbname=shop port=6432", "a b", `\`)
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	f.Fuzz(func(t *testing.T, front, back, before, after string) {
		if strings.Contains(strings.ToLower(front+back), secret[:3]) {
			return
		}
		password := before + secret + after
		for _, dsn := range []string{
			"postgres://" + url.QueryEscape(front) + ":" + password + "@" + back,
			"password='" + quote.Replace(password) + "' " + front + " " + back,
		} {
			key := keyOf("pgx", dsn, keyhash.Key{})
			if strings.Contains(key.String(), secret) {
				t.Fatalf("%q is named %q", dsn, key)
			}
			if key.Digest() == keyOf("pgx", dsn+" ", keyhash.Key{}).Digest() {
				t.Fatalf("%q shares its key with another string", dsn)
			}
		}
	})
}
