# CONTRIBUTING.md describes the targets.

MODULES := . fleet otelpconn compat bench
# The modules that users import.
LIBRARIES := . fleet otelpconn
# The tables that make bench measures, by default all.
ONLY :=
# How long make soak runs.
FOR := 10m

# Each package starts servers of its own, so two at a time fill two cores.
GO_TEST := go test -race -count=1 -p 2 -timeout 20m
MYSQL_PACKAGES := ./drivers/mysql/... ./drivers/sqlpool/...
CLUSTER_TEST := env PCONN_REQUIRE_PROGRAMS=1 $(GO_TEST) ./drivers/mysql -clusters
DRIVERS := github.com/go-sql-driver/mysql go.mongodb.org/mongo-driver/v2
NEWEST_GO := go1.27.0
DEMO_SERVERS := mysqld mongod prometheus

.PHONY: test test-newest test-mysql84 test-mariadb test-clusters lint cross demo-modules demo demo-up demo-fleet demo-failover soak bench api api-check install-test

test:
	@scripts/with-tools -compose "run --rm --build test" sh -c \
		'status=0; for m in $(MODULES); do (cd $$m && $(GO_TEST) ./...) || status=1; done; exit $$status'

# go.mod names the oldest drivers that pass. A copy of it names the newest.
test-newest:
	dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && cp go.mod go.sum "$$dir" && \
		go get -modfile "$$dir/go.mod" $(DRIVERS:%=%@latest) && go mod tidy -modfile "$$dir/go.mod" && \
		scripts/with-tools -only "mysqld mongod mongos haproxy" $(GO_TEST) -modfile "$$dir/go.mod" ./drivers/...

test-mysql84:
	bin=$$(scripts/install-tool mysql-server=8.4) && \
		PCONN_MYSQLD=$$bin/mysqld scripts/with-tools -only haproxy $(GO_TEST) $(MYSQL_PACKAGES)

test-mariadb:
	bin=$$(scripts/install-tool mariadb-server-core,mariadb-client-core=debian) && \
		LD_LIBRARY_PATH=$$(echo "$$bin"/../lib/*-linux-gnu) \
		PCONN_MYSQLD=$$bin/../sbin/mariadbd scripts/with-tools -only haproxy $(GO_TEST) $(MYSQL_PACKAGES)

# Galera's library and its scripts for state transfer come with the whole of MariaDB.
test-clusters:
	scripts/with-tools -only "mysqld haproxy" $(CLUSTER_TEST) -run 'TestGroupReplication|TestHAProxyBeforeAList'
	bin=$$(scripts/install-tool galera-4,mariadb-server,mariadb-server-core,mariadb-client,mariadb-client-core,rsync,lsof,procps,gawk=debian) && \
		PATH=$$PATH:$$bin LD_LIBRARY_PATH=$$(echo "$$bin"/../lib/*-linux-gnu) \
		PCONN_MYSQLD=$$bin/../sbin/mariadbd PCONN_REQUIRE_SERVERS=1 $(CLUSTER_TEST) -run TestGalera

lint:
	for m in $(MODULES); do go -C $$m vet ./... || exit; done
	for m in $(LIBRARIES); do GOTOOLCHAIN=$(NEWEST_GO) go -C $$m vet ./... || exit; done
	scripts/lint

cross:
	for os in linux darwin windows; do for m in $(LIBRARIES); do \
		CGO_ENABLED=0 GOOS=$$os go -C $$m build -trimpath ./... || exit; done; done

# Fetches the Go modules that the demo lacks, with one line in place of one for each.
demo-modules:
	@! command -v go >/dev/null || GOPROXY=off go list -deps ./examples/... >/dev/null 2>&1 || { \
		echo "pconn: downloading Go modules" >&2; \
		output=$$(go list -deps ./examples/... 2>&1 >/dev/null) || { echo "$$output" >&2; exit 1; }; }

demo: demo-modules
	@scripts/with-tools -only "$(DEMO_SERVERS)" -compose "run --rm --build demo" go run ./examples/demo

demo-up: demo-modules
	@scripts/with-tools -only "$(DEMO_SERVERS)" -compose "up --build" go run ./examples/demo -stay

demo-fleet:
	@cd fleet && ../scripts/with-tools -only "etcd mysqld" go run ./internal/demo

demo-failover:
	@scripts/with-tools -only mysqld -compose "--profile failover run --rm --build failover" go run ./examples/failover

soak:
	@scripts/with-tools -only "mysqld mongod" go run ./tools/soak -for $(FOR)

bench:
	@cd bench && ../scripts/with-tools go run ./cmd/report $(ONLY)

api:
	scripts/api record $(LIBRARIES)

api-check:
	scripts/api check $(LIBRARIES)

install-test:
	scripts/with-tools -only "mysqld mongod etcd" go test -count=1 -timeout 20m -v ./tools/release -run TestInstall -install
