package uri

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
)

// This file asks the linked driver what it makes of a string, so that no table has to
// follow its releases. Older ones quote the string in their errors, so those stay here.

func apply(s string) *options.ClientOptions { return new(options.ClientOptions).ApplyURI(s) }

func withOption(base, name, value string) *options.ClientOptions {
	return apply("mongodb://host/?" + base + url.QueryEscape(name) + "=" + url.QueryEscape(value))
}

// driverRefuses tells whether the driver cannot read one option's value. Its error for
// a whole string does not always say which option that is.
func driverRefuses(name, value string) bool {
	return shim.IsUnreadableURI(withOption("", name, value).Validate())
}

// driverKnows tells whether an option makes any difference to the driver.
func driverKnows(name, value string) bool {
	const base = "tls=true&" // Without it, the driver passes over the other options of TLS.
	with := withOption(base, name, value)
	if with.Validate() != nil {
		return true
	}
	a, b := reflect.ValueOf(*with), reflect.ValueOf(*withOption(base, "unknown", ""))
	for field := range a.Type().Fields() {
		if field.IsExported() && !reflect.DeepEqual(a.FieldByIndex(field.Index).Interface(), b.FieldByIndex(field.Index).Interface()) {
			return true
		}
	}
	return false
}

// checkWithDriver reports options that do not go together. The driver would read a
// client certificate's files, so those wait for the first client's options.
func (u *URI) checkWithDriver() error {
	err := apply(u.format(u.Hosts, u.without(certificateOptions...))).Validate()
	if err == nil {
		return nil
	}
	conflict, isConflict := shim.URIConflict(err)
	switch {
	case shim.IsUnreadableURI(err):
		return errors.New("pconn: the driver refuses the connection string; check that authMechanism is one that it knows, " +
			"and that authSource is not empty and suits it")
	case isConflict:
		return fmt.Errorf("pconn: the connection string's settings do not go together: %s", conflict)
	}
	return nil // Config.Driver may yet supply what is missing, such as an OIDC callback.
}
