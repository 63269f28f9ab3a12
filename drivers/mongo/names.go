package mongo

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
)

const (
	maxDatabaseLen = 63
	// notInDatabase is what MongoDB forbids on every system. On Windows it forbids a few more.
	notInDatabase = `/\. "$`
	// externalDatabase stands for an outside authority, such as a certificate's. A URI may name it.
	externalDatabase = "$external"
)

// checkNames refuses a user or a database that no server could have.
func checkNames(key keyhash.Key) error {
	if err := cmp.Or(connstr.CheckName("user", key.User), connstr.CheckName("database", key.Database)); err != nil {
		return err
	}
	if len(key.Database) > maxDatabaseLen {
		return fmt.Errorf("pconn: the name of the database is %d bytes long; MongoDB's limit is %d", len(key.Database), maxDatabaseLen)
	}
	if strings.ContainsAny(key.Database, notInDatabase) && key.Database != externalDatabase {
		return errors.New(`pconn: the name of the database has a character that MongoDB forbids; leave out spaces and / \ . " $`)
	}
	return nil
}
