// Package shim holds all that pconn relies on in the official MongoDB driver beyond its
// documented API. Each reliance says why nothing public will do, and has a test that runs
// the driver by itself and fails if a release of it behaves otherwise.
package shim
