package shim

import (
	"reflect"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// TakeHostCheck moves the rule for an SRV record's hosts out of the driver's options, since
// pconn does that look-up. The fields go by name because drivers before 2.11 lack them.
func TakeHostCheck(o *options.ClientOptions) HostCheck {
	if check := takeField[HostCheck](o, "SRVHostValidator"); check != nil {
		return check
	}
	if suffix := takeField[*string](o, "SRVAllowedHostsSuffix"); suffix != nil {
		domain := "." + strings.ToLower(strings.Trim(*suffix, "."))
		return func(host string) (bool, error) { return strings.HasSuffix(host, domain), nil }
	}
	return nil
}

func takeField[T any](o *options.ClientOptions, name string) (value T) {
	if field := reflect.ValueOf(o).Elem().FieldByName(name); field.IsValid() {
		value, _ = reflect.TypeAssert[T](field)
		field.SetZero()
	}
	return value
}

// HostCheck says whether an SRV record may name a host.
type HostCheck = func(host string) (bool, error)
