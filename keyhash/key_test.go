package keyhash_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
)

func base() keyhash.Key {
	return keyhash.Key{
		Driver: "mysql", Hosts: []string{"a:1", "b:1", "/tmp/S.sock"}, User: "ab", Password: keyhash.NewSecret("c"),
		Database: "shop", PersistID: "x", Options: keyhash.NewSecret("tls"),
	}
}

func TestEveryFieldTellsKeysApart(t *testing.T) {
	seen := map[keyhash.Digest]string{base().Digest(): "the base"}
	for name, change := range map[string]func(*keyhash.Key){
		"driver":            func(k *keyhash.Key) { k.Driver = "mongo" },
		"port":              func(k *keyhash.Key) { k.Hosts[0] = "a:2" },
		"fewer hosts":       func(k *keyhash.Key) { k.Hosts = k.Hosts[1:] },
		"joined hosts":      func(k *keyhash.Key) { k.Hosts = []string{"/tmp/S.sock,a:1,b:1"} },
		"case of a path":    func(k *keyhash.Key) { k.Hosts[2] = "/tmp/s.sock" },
		"case of the user":  func(k *keyhash.Key) { k.User = "AB" },
		"password":          func(k *keyhash.Key) { k.Password = keyhash.Secret{} },
		"a letter moved on": func(k *keyhash.Key) { k.User, k.Password = "a", keyhash.NewSecret("bc") },
		"database":          func(k *keyhash.Key) { k.Database = "" },
		"persist id":        func(k *keyhash.Key) { k.PersistID = "" },
		"options":           func(k *keyhash.Key) { k.Options = keyhash.NewSecret("") },
	} {
		k := base()
		change(&k)
		if other, ok := seen[k.Digest()]; ok {
			t.Errorf("%s: same digest as %s", name, other)
		}
		seen[k.Digest()] = name
	}
}

func TestSpellingsOfOneServerAreOneKey(t *testing.T) {
	k := base()
	k.Hosts = []string{" B:1", "/tmp/S.sock", "A:1", "a:1"}
	if k.Digest() != base().Digest() || k.Server() != "/tmp/S.sock,a:1,b:1" {
		t.Errorf("%v is not %v", k, base())
	}
	if k.Hosts[0] != " B:1" {
		t.Errorf("the caller's hosts became %q", k.Hosts)
	}
}

func TestSecretsNeverShow(t *testing.T) {
	const text = "hunter2"
	k := base()
	k.Password, k.Options = keyhash.NewSecret(text), keyhash.NewSecret(text)
	type holder struct {
		Exported keyhash.Key
		hidden   keyhash.Key
		pointer  *keyhash.Key
		secrets  map[keyhash.Secret]*keyhash.Secret
	}
	h := holder{k, k, &k, map[keyhash.Secret]*keyhash.Secret{k.Password: &k.Password}}

	var out strings.Builder
	for _, v := range []any{k, &k, k.Password, h, &h} {
		for _, verb := range "vTtbcdoOqxXUeEfFgGspw" {
			for _, flag := range []string{"", "+", "#"} {
				fmt.Fprintf(&out, "%"+flag+string(verb), v)
			}
		}
		must.OK(t, json.NewEncoder(&out).Encode(v))
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
	}
	if all := strings.ToLower(out.String()); strings.Contains(all, text) || strings.Contains(all, hex.EncodeToString([]byte(text))) {
		t.Errorf("the secret shows in %s", all)
	}
	if k.Password.Reveal() != text || k.Password != k.Options {
		t.Error("the secret lost its text")
	}
}

func ExampleKey() {
	key := keyhash.Key{
		Driver: "mysql", Hosts: []string{"DB.example:3306"}, User: "app", Password: keyhash.NewSecret("s3cret"), Database: "shop",
	}
	fmt.Println(key, key.Password)
	// Output: mysql app@db.example:3306/shop [redacted]
}
