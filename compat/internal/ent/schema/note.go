// Package schema describes the one table of the ent client that the tests use.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Note is a row that names the tenant who wrote it.
type Note struct{ ent.Schema }

// Fields returns the columns other than the id.
func (Note) Fields() []ent.Field { return []ent.Field{field.String("owner")} }
