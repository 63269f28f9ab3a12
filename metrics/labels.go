package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// other stands in for the label values that do not fit under a cap.
const other = "(other)"

// label is an index into labels.
type label int

const (
	driverLabel label = iota
	serverLabel
	userLabel
	databaseLabel
	persistIDLabel
	classLabel
	hostListLabel
	roleLabel
	tenantLabel
)

// labels identifies a series within a metric. Whatever has equal labels is summed,
// since a duplicate series would fail the whole scrape.
type labels [9]string

var (
	// The names of a class, a list and a role avoid "cluster" and "role", which deployments often give to all their series.
	labelNames = labels{"driver", "server", "user", "database", "persist_id", "pool_class", "host_list", "host_role", "tenant"}
	droppable  = labelNames[:classLabel]

	byPool        = []label{driverLabel, serverLabel, userLabel, databaseLabel, persistIDLabel}
	byServer      = []label{serverLabel}
	byClass       = []label{serverLabel, classLabel}
	byMatch       = []label{serverLabel, userLabel, databaseLabel, persistIDLabel}
	byTenant      = []label{serverLabel, tenantLabel}
	byTenantMatch = []label{serverLabel, userLabel, databaseLabel, persistIDLabel, tenantLabel}
	byHostList    = []label{hostListLabel}
	byHost        = []label{hostListLabel, serverLabel}
	byRole        = []label{hostListLabel, serverLabel, roleLabel}
)

// schema knows which labels a collector's metrics carry.
type schema struct {
	dropped  [len(labelNames)]bool
	constant prometheus.Labels
}

func newSchema(opts Options) schema {
	s := schema{constant: maps.Clone(opts.ConstLabels)}
	for i, name := range labelNames {
		s.dropped[i] = slices.Contains(opts.DropLabels, name)
	}
	return s
}

// visible reduces l to what a scrape can show of it.
func (s schema) visible(l labels) labels {
	for i, value := range l {
		if s.dropped[i] {
			value = ""
		}
		l[i] = strings.ToValidUTF8(value, "\uFFFD")
	}
	return l
}

func (s schema) server(name string) labels { return s.visible(labels{serverLabel: name}) }

// names makes way for ConstLabels, which were free to take any name but the first five.
func (s schema) names(by []label) []string {
	names := labelNames
	for i := classLabel; int(i) < len(names); i++ {
		for _, taken := s.constant[names[i]]; taken; _, taken = s.constant[names[i]] {
			names[i] += "_"
		}
	}
	return s.values(by, names)
}

func (s schema) values(by []label, l labels) []string {
	var values []string
	for _, i := range by {
		if !s.dropped[i] {
			values = append(values, l[i])
		}
	}
	return values
}
