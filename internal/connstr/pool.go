package connstr

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pconn/pconn/pool"
)

// poolOption is the spelling of one field of pool.Options.
type poolOption struct {
	field string
	names []string // pconn's, then pgx's where that differs
	read  func(o *pool.Options, value string) error
	fill  func(o, from *pool.Options)
}

var poolOptions = []poolOption{
	option("MaxOpen", func(o *pool.Options) *int { return &o.MaxOpen }, readLimit, "pool_max_open", "pool_max_conns"),
	option("MinIdle", func(o *pool.Options) *int { return &o.MinIdle }, readCount, "pool_min_idle", "pool_min_idle_conns", "pool_min_conns"),
	option("PingAfter", func(o *pool.Options) *time.Duration { return &o.PingAfter }, readDuration, "pool_ping_after"),
	option("PingTimeout", func(o *pool.Options) *time.Duration { return &o.PingTimeout }, ReadTimeout, "pool_ping_timeout"),
	option("WaitTimeout", func(o *pool.Options) *time.Duration { return &o.WaitTimeout }, ReadTimeout, "pool_wait_timeout"),
	option("DialTimeout", func(o *pool.Options) *time.Duration { return &o.DialTimeout }, ReadTimeout, "pool_dial_timeout"),
	option("WaitThroughBackoff", func(o *pool.Options) *bool { return &o.WaitThroughBackoff }, readBool, "pool_wait_through_backoff"),
	option("IdleTimeout", func(o *pool.Options) *time.Duration { return &o.IdleTimeout }, ReadTimeout, "pool_idle_timeout", "pool_max_conn_idle_time"),
	option("MaxLifetime", func(o *pool.Options) *time.Duration { return &o.MaxLifetime }, ReadTimeout, "pool_max_lifetime", "pool_max_conn_lifetime"),
	option("LeakAfter", func(o *pool.Options) *time.Duration { return &o.LeakAfter }, readDuration, "pool_leak_after"),
	option("Class", func(o *pool.Options) *string { return &o.Class }, readName, "pool_class"),
	option("Server", func(o *pool.Options) *string { return &o.Server }, readName, "pool_server"),
	option("PersistID", func(o *pool.Options) *string { return &o.PersistID }, readName, "pool_persist_id"),
}

func option[T comparable](fieldName string, field func(*pool.Options) *T, read func(string) (T, error), names ...string) poolOption {
	return poolOption{
		field: fieldName,
		names: names,
		read: func(o *pool.Options, value string) (err error) {
			*field(o), err = read(value)
			return err
		},
		fill: func(o, from *pool.Options) { *field(o) = cmp.Or(*field(o), *field(from)) },
	}
}

var (
	poolPrefix = regexp.MustCompile(`(?i)^pool[_-]`)
	// quotableName is what an error may repeat. Anything else may be the tail of a password.
	quotableName = regexp.MustCompile(`^[A-Za-z_-]{1,40}$`)

	separators = strings.NewReplacer("-", "", "_", "")
)

// Fold makes the spellings of an option's name alike: ssl-mode, ssl_mode and sslMode.
func Fold(name string) string { return separators.Replace(strings.ToLower(name)) }

func findPoolOption(name string) int {
	folded := Fold(name)
	if !strings.HasPrefix(folded, "pool") {
		return -1
	}
	return slices.IndexFunc(poolOptions, func(p poolOption) bool {
		return slices.ContainsFunc(p.names, func(known string) bool { return Fold(known) == folded })
	})
}

// IsPoolOption reports whether the option of that name is for [ReadPoolOption].
func IsPoolOption(name string) bool { return poolPrefix.MatchString(name) || findPoolOption(name) >= 0 }

// PoolField returns the name of the field of pool.Options that an option sets.
func PoolField(option string) (field string, known bool) {
	i := findPoolOption(option)
	if i < 0 {
		return "", false
	}
	return poolOptions[i].field, true
}

// ReadPoolOption sets the field of o that an option such as pool_ping_after=1s names.
// The name and the value are already percent-decoded.
func ReadPoolOption(o *pool.Options, name, value string) error {
	i := findPoolOption(name)
	if i < 0 {
		return unknownPoolOption(name)
	}
	if err := poolOptions[i].read(o, strings.TrimSpace(value)); err != nil {
		return fmt.Errorf("pconn: %s %w", name, err)
	}
	return nil
}

func unknownPoolOption(name string) error {
	if !quotableName.MatchString(name) {
		name = "an option that begins with pool_"
	}
	var known []string
	for _, p := range poolOptions {
		known = append(known, p.names[0])
	}
	return fmt.Errorf("pconn: %s is no setting of the pool; use one of %s", name, strings.Join(known, ", "))
}

// FillPoolOptions returns o with its zero fields taken from a connection string's options.
func FillPoolOptions(o, fromString pool.Options) pool.Options {
	for _, p := range poolOptions {
		p.fill(&o, &fromString)
	}
	return o
}

// readLimit refuses 0, which is the default in pool.Options and no limit in database/sql.
func readLimit(value string) (int, error) {
	if strings.EqualFold(value, "unlimited") || value == "-1" {
		return pool.Unlimited, nil
	}
	n, err := readCount(value)
	if err != nil || n == 0 {
		return 0, errors.New("must be a number above 0, or unlimited")
	}
	return n, nil
}

func readCount(value string) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < 0 {
		return 0, errors.New("must be a number from 0 up")
	}
	return n, nil
}

// ReadTimeout reads a duration, or "never". It refuses 0, which people write for "at once", "never" and "the default" alike.
func ReadTimeout(value string) (time.Duration, error) {
	d, err := readDuration(value)
	if err == nil && d == 0 {
		return 0, errors.New("must be above 0; write never to turn it off, or drop it for the default")
	}
	return d, err
}

func readDuration(value string) (time.Duration, error) {
	if strings.EqualFold(value, "never") || value == "-1" {
		return pool.Never, nil
	}
	d, err := time.ParseDuration(strings.ToLower(value))
	if err != nil || d < 0 {
		return 0, errors.New("must be a duration with its unit, such as 200ms or 5s, or never")
	}
	return d, nil
}

func readBool(value string) (bool, error) {
	b, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		return false, errors.New("must be true or false")
	}
	return b, nil
}

func readName(value string) (string, error) {
	if value == "" {
		return "", errors.New("is empty; give a name, or drop the option")
	}
	return value, nil
}
