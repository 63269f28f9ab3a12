package scan

import "strings"

// Setting is one assignment of a SET to the session.
type Setting struct {
	// Name is in lower case. It is "@" for any user variable, and "charset" for NAMES.
	Name string
	// Value has no quotes. It is empty unless it is one word, number or string.
	Value string
}

// Settings returns what the SET statements in query assign to the session.
func Settings(query string) []Setting {
	l := lexer{text: query, collects: true}
	l.read(0)
	return l.settings
}

// guards are the variables whose loss lets the statements that follow do harm, or lose
// their work. Each can go back to its default without a sequel.
var guards = []struct {
	name, statement string
	defaults        []string
}{
	{"autocommit", autocommitOff, on},
	{"check_constraint_checks", "SET check_constraint_checks", on},
	{"completion_type", "SET completion_type", []string{"0", "no_chain"}},
	{"foreign_key_checks", "SET foreign_key_checks", on},
	{"gtid_next", "SET gtid_next", []string{"automatic"}},
	{"sql_log_bin", "SET sql_log_bin", on},
	{"sql_safe_updates", "SET sql_safe_updates", off},
	{"transaction_isolation", setTransaction, repeatableRead},
	{"transaction_read_only", setTransaction, off},
	{"tx_isolation", setTransaction, repeatableRead},
	{"tx_read_only", setTransaction, off},
	{"wsrep_on", "SET wsrep_on", on},
	{"wsrep_osu_method", "SET wsrep_OSU_method", []string{"0", "toi"}},
}

const (
	autocommitOff  = "SET autocommit=0"
	setTransaction = "SET TRANSACTION"
)

var (
	on             = []string{"1", "on", "true"}
	off            = []string{"0", "off", "false"}
	repeatableRead = []string{"2", "repeatable-read"}
)

// readSet reads a SET statement from its second token. Every one changes the session,
// since even a list of global variables can assign to a user variable on its way.
func (l *lexer) readSet() Effect {
	e := Effect{traits: changes | sets}
	if l.is("password") || l.is("default") || l.is("resource") {
		l.skipRest()
		return inDoubt
	}
	for listIsGlobal := false; !l.ended; l.next() {
		var global bool
		if l.is("@@") {
			l.next()
			global = l.readScope(false)
		} else {
			// A scope with no @@ holds for the rest of the list too.
			listIsGlobal = l.readScope(listIsGlobal)
			global = listIsGlobal
		}
		if global {
			e.traits |= works
		} else if guard := l.readAssignment(&e); e.needsConn == "" {
			e.needsConn = guard
		}
		for !l.ended && (l.depth > 0 || !l.is(",")) {
			l.next()
		}
	}
	return e
}

// readScope moves past a word such as SESSION, and reports whether the scope is then global.
func (l *lexer) readScope(global bool) bool {
	switch {
	case l.is("global"), l.is("persist"), l.is("persist_only"):
		global = true
	case l.is("session"), l.is("local"):
		global = false
	default:
		return global
	}
	if l.next(); l.is(".") {
		l.next()
	}
	return global
}

// readAssignment reads the start of one assignment to the session, and adds its traits
// to e. If it takes a guard from its default, or may, it returns the statement's name.
func (l *lexer) readAssignment(e *Effect) (guard string) {
	name := l.token
	switch {
	case l.is("@"):
		l.collect(name, "")
		return ""
	case l.is("names"), l.is("charset"), l.is("character"):
		if l.next(); l.is("set") {
			l.next()
		}
		l.collect("charset", l.token)
		return ""
	case l.is("role"):
		if l.next(); l.is("default") {
			return ""
		}
		return "SET ROLE"
	case l.is("transaction"):
		if l.find("only", "committed", "uncommitted", "serializable") {
			l.skipRest()
			return setTransaction
		}
		return ""
	}
	value := l.readValue()
	l.collect(name, value)
	for _, g := range guards {
		if !equalFold(name, g.name) {
			continue
		}
		if !isDefault(value, g.defaults) {
			guard = g.statement
		}
		if guard == autocommitOff {
			e.traits |= begins
		} else if g.statement == autocommitOff {
			e.traits |= commits
		}
	}
	return guard
}

// readValue reads from a variable's name into its value, and returns that if it is one token.
func (l *lexer) readValue() string {
	for l.next() && (l.is(":") || l.is("=") || l.is("(")) {
	}
	value := l.token
	if l.is("@@") {
		if l.next(); !l.readScope(false) {
			return ""
		}
		value = "DEFAULT" // which is the global value
	}
	for l.next() && l.is(")") {
	}
	if l.ended || l.is(",") && l.depth == 0 {
		return value
	}
	return ""
}

func isDefault(value string, defaults []string) bool {
	for _, d := range defaults {
		if equalFold(value, d) {
			return true
		}
	}
	return equalFold(value, "default")
}

func (l *lexer) collect(name, value string) {
	if l.collects {
		l.settings = append(l.settings, Setting{strings.ToLower(name), value})
	}
}
