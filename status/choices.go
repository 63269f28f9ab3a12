package status

import (
	"fmt"
	"slices"

	"github.com/pconn/pconn/pool"
)

// choices is what the page's forms offer: the names that exist, and the present values. The
// values are in the words that the fields take.
type choices struct {
	Names   map[string][]string `json:"names"` // by the name of the field
	Present []present           `json:"present"`
}

// present holds the values that one action would replace.
type present struct {
	Action string `json:"action"`
	Fleet  bool   `json:"fleet"`
	// Target and Values are both by the name of the field.
	Target map[string]string `json:"target"`
	Values map[string]string `json:"values"`
}

func newChoices(s snapshot) choices {
	c := choices{Names: map[string][]string{}}
	offer := func(field, name string) {
		if name != "" {
			c.Names[field] = append(c.Names[field], name)
		}
	}
	addLimit := func(action string, ofFleet bool, m match, limit int) {
		c.Present = append(c.Present, present{action, ofFleet, m.fields(), map[string]string{"limit": limitInWords(limit)}})
	}

	for _, p := range s.info.Pools {
		offer("user", p.User)
		offer("database", p.Database)
		offer("persist_id", p.PersistID)
		offer("tenant", p.Tenant)
	}
	for _, t := range s.info.Tenants {
		offer("tenant", t.Tenant)
	}
	for _, server := range s.info.Servers {
		facts := s.facts.Servers[server.Server]
		if facts.WasUsed {
			offer("server", server.Server)
		}
		own := server.Limit
		if hasFleetLimit(facts) {
			own = facts.OwnLimit
		}
		addLimit("server-limit", false, match{Server: server.Server}, own)
		addLimit("server-limit", true, match{Server: server.Server}, server.Limit)
	}
	for _, rule := range s.info.Caps {
		addLimit("cap", rule.Fleet, match(rule.Match), rule.Limit)
	}
	addLimit("max-conns", false, match{}, maxConns.get(s.facts))
	addLimit("max-conns-per-server", false, match{}, maxConnsPerServer.get(s.facts))
	addLimit("max-dials-per-server", false, match{}, maxDialsPerServer.get(s.facts))
	addLimit("max-waiters", false, match{}, maxWaiters.get(s.facts))

	own, inForce := classesOf(s.facts, s.info)
	for name := range inForce {
		offer("name", name)
		c.Present = append(c.Present, presentClass(name, false, own[name]), presentClass(name, true, inForce[name]))
	}
	for field, names := range c.Names {
		slices.Sort(names)
		c.Names[field] = slices.Compact(names)
	}
	return c
}

func presentClass(name string, ofFleet bool, c pool.Class) present {
	values := map[string]string{"max": maxInWords(c), "reserved": fmt.Sprint(c.Reserved), "priority": fmt.Sprint(c.Priority)}
	return present{"class", ofFleet, map[string]string{"name": name}, values}
}

// fields returns those that are set, by their names in the JSON.
func (m match) fields() map[string]string {
	fields := map[string]string{"server": m.Server, "user": m.User, "database": m.Database, "persist_id": m.PersistID, "tenant": m.Tenant}
	for name, value := range fields {
		if value == "" {
			delete(fields, name)
		}
	}
	return fields
}
