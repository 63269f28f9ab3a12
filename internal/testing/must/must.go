// Package must ends a test at an error.
package must

import "testing"

// OK ends the test if there is an error.
func OK(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// Get does the same for a call that also returns a value:
//
//	db := must.Get(mysql.Open(dsn))(t)
func Get[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		if err != nil {
			t.Helper()
			t.Fatal(err)
		}
		return value
	}
}
