// Package ent is the client that ent generates from the schema folder. After generating it
// again, run "go mod tidy" to drop the generator's own requirements.
package ent

//go:generate go run -mod=mod entgo.io/ent/cmd/ent generate ./schema
