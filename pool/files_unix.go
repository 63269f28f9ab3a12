//go:build unix

package pool

import "syscall"

func openFileLimit() int {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only on a bad argument.
	return int(min(limit.Cur, noLimit))
}
