// Package tenants has the rules by which every driver derives a tenant's source from its parent.
package tenants

import (
	"errors"
	"strconv"

	"github.com/pconn/pconn/internal/connstr"
)

// fields are what sets a tenant apart. An empty one is the parent's.
type fields = struct{ User, Password, Database string }

// Tenant is a driver's type of that name.
type Tenant interface{ ~fields }

// Parent is how a parent logs in.
type Parent struct {
	User           string
	HasCredentials bool // a callback gives its password
}

// Deriver returns the function behind a Source's Tenant method, which remembers what it has built.
//
// build makes the source of a tenant that has passed the checks. With ownLogin, the tenant has
// a password or another user, and so must not use the parent's Credentials.
func Deriver[T Tenant, S any](parent Parent, build func(t T, ownLogin bool) (S, error)) func(T) (S, error) {
	var cache connstr.Cache[S]
	return func(t T) (S, error) {
		return cache.Get(identity(fields(t)), func(string) (none S, _ error) {
			ownLogin, err := parent.check(fields(t))
			if err != nil {
				return none, err
			}
			return build(t, ownLogin)
		})
	}
}

// identity starts with lengths, which keep user "ab" with password "c" apart from "a" with "bc".
func identity(t fields) string {
	return strconv.Itoa(len(t.User)) + "," + strconv.Itoa(len(t.Password)) + "," + t.User + t.Password + t.Database
}

func (p Parent) check(t fields) (ownLogin bool, err error) {
	otherUser := t.User != "" && t.User != p.User
	switch {
	case t == fields{}: // A request that lacks its tenant's name must not get the parent's data.
		return false, errors.New("pconn: the tenant is empty; set its Database or its account")
	case t.Password != "":
		return true, nil
	case otherUser && p.HasCredentials:
		return false, errors.New("pconn: the tenant has a User but no Password, and Config.Credentials is for the parent's account; set Tenant.Password")
	}
	return otherUser, nil
}
