//go:build !unix

package pool

// openFileLimit is the number of handles that Windows allows a process.
func openFileLimit() int { return 1 << 24 }
