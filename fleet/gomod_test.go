package fleet_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// Only the tests use the drivers, but go get raises a user's to what go.mod names.
func TestJoiningAFleetForcesNoNewerDriver(t *testing.T) {
	for _, driver := range []string{"github.com/go-sql-driver/mysql", "go.mongodb.org/mongo-driver/v2"} {
		required := func(file string) string {
			text, err := os.ReadFile(file)
			must.OK(t, err)
			return string(regexp.MustCompile(regexp.QuoteMeta(driver) + ` v\S+`).Find(text))
		}
		if own, root := required("go.mod"), required("../go.mod"); own != root {
			t.Errorf("go.mod requires %s, and the root module %s", own, root)
		}
	}
}
