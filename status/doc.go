// Package status shows a registry as a page: which limit is full, who holds it and
// what to change.
//
//	admin.Handle("/debug/pconn", status.NewHandler(reg))
//
// Importing the package mounts nothing. The page names servers, users and
// databases, though never a password, so serve it where only operators reach it.
//
// The page is read-only, unless it comes from [NewAdminHandler].
//
// The same address answers in JSON when asked with "?format=json" or
// "Accept: application/json". The JSON is part of the API, and is described in
// docs/reference/status.md, as are the actions. The HTML is not.
package status
