package shim

import gomysql "github.com/go-sql-driver/mysql"

// OrderVariables makes the driver set these of cfg's session variables in this order.
//
// One variable can depend on another, and older drivers follow the order of a map. This assumes
// that the driver sends "SET name = value" with the value as it is, so that the first
// variable's value can carry the others.
func OrderVariables(cfg *gomysql.Config, names []string) {
	first := ""
	for _, name := range names {
		value, ok := cfg.Params[name]
		switch {
		case !ok:
		case first == "":
			first = name
		default:
			cfg.Params[first] += ", " + name + " = " + value
			delete(cfg.Params, name)
		}
	}
}
