// Package compat holds tests only. They run pconn under other people's code: ORMs,
// migration tools, a PostgreSQL driver and a browser. It is a module of its own, so
// that pconn's users download none of those.
package compat
