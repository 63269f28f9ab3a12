// Package shim holds all that pconn assumes about the official driver beyond its API.
//
// Each function says why it is needed and what it assumes, and has a test that fails when the
// assumption does.
package shim
