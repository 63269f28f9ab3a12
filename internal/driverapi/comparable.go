package driverapi

// Comparable is a connector whose equal sources always have equal keys, since no callback
// gives one a pool of its own. Many pools of one name then differ on purpose, as in a
// search_path, and the pool does not warn that a source is being made again and again.
type Comparable interface {
	// ComparableKeys only marks the connector, and is never called.
	ComparableKeys()
}
