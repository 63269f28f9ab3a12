version: "2"

run:
  allow-parallel-runners: true

linters:
  default: none
  enable:
    - depguard
    - errcheck
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - staticcheck
    - unconvert
    - unused
  settings:
    depguard:
      rules:
        # The scheduler and its parts have no lock, context, logger or I/O.
        policies:
          list-mode: strict
          files: ["**/pool/internal/**", "!$test"]
          allow:
            - cmp$
            - container/
            - encoding/binary$
            - errors$
            - fmt$
            - iter$
            - maps$
            - math
            - slices$
            - strings$
            - time$
            - github.com/pconn/pconn/pool/internal/health$
            - github.com/pconn/pconn/pool/internal/intrusive$
        # What the pool itself imports.
        below-pool:
          list-mode: strict
          files: ["**/keyhash/**", "**/internal/borrow/**", "**/internal/driverapi/**", "**/internal/defaults/**", "**/internal/fleetrule/**", "**/internal/hostlist/**", "**/internal/inspect/**", "**/internal/lateping/**", "**/internal/routers/*.go", "**/internal/safelog/**", "**/internal/tlsfile/**", "!$test"]
          allow:
            - $gostd
            - github.com/pconn/pconn/keyhash$
            - github.com/pconn/pconn/internal/driverapi$
            - github.com/pconn/pconn/internal/fleetrule$
            - github.com/pconn/pconn/internal/hostlist$
        # The pool knows no database.
        pool:
          list-mode: strict
          files: ["**/pool/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/pconn/pconn/keyhash$
            - github.com/pconn/pconn/pool/internal/
            - github.com/pconn/pconn/internal/defaults$
            - github.com/pconn/pconn/internal/fleetrule$
            - github.com/pconn/pconn/internal/inspect$
            - github.com/pconn/pconn/internal/lateping$
            - github.com/pconn/pconn/internal/routers$
            - github.com/pconn/pconn/internal/borrow$
            - github.com/pconn/pconn/internal/driverapi$
            - github.com/pconn/pconn/internal/hostlist$
            - github.com/pconn/pconn/internal/safelog$
        # What drivers have in common knows no dialect, and a scope knows no driver.
        above-pool:
          list-mode: strict
          files: ["**/internal/sqlconn/**", "**/internal/killqueue/**", "**/internal/logincheck/**", "**/internal/perregistry/**", "**/internal/connstr/**", "**/scope/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/pconn/pconn/keyhash$
            - github.com/pconn/pconn/pool$
            - github.com/pconn/pconn/internal/borrow$
            - github.com/pconn/pconn/internal/driverapi$
            - github.com/pconn/pconn/internal/hostlist$
            - github.com/pconn/pconn/internal/safelog$
        # Drivers and views import the pool, and never each other.
        drivers-and-views:
          list-mode: lax
          files: ["**/drivers/**", "**/metrics/*.go", "**/status/*.go", "**/otelpconn/*.go", "**/fleet/*.go", "**/fleet/internal/protocol/**", "!$test"]
          allow:
            - github.com/pconn/pconn/drivers/mysql/internal/
            - github.com/pconn/pconn/drivers/mongo/internal/
            - github.com/pconn/pconn/fleet/internal/
          deny:
            - {pkg: github.com/pconn/pconn/drivers, desc: imports point down}
            - {pkg: github.com/pconn/pconn/metrics, desc: imports point down}
            - {pkg: github.com/pconn/pconn/status, desc: imports point down}
            - {pkg: github.com/pconn/pconn/scope, desc: imports point down}
            - {pkg: github.com/pconn/pconn/otelpconn, desc: imports point down}
            - {pkg: github.com/pconn/pconn/fleet, desc: imports point down}
            - {pkg: github.com/pconn/pconn/examples, desc: imports point down}
            - {pkg: github.com/pconn/pconn/tools, desc: imports point down}
            - {pkg: github.com/pconn/pconn/internal/testing, desc: it is for tests and tools}
    errcheck:
      # Their errors repeat one that the caller has already seen, or say only
      # that the handle was closed before.
      exclude-functions:
        - (*database/sql.Conn).Close
        - (*database/sql.DB).Close
        - (*database/sql.Rows).Close
        - (*database/sql.Stmt).Close
        - (*database/sql.Tx).Rollback
        - (*github.com/pconn/pconn/drivers/mongo.Conn).Close
        - (*github.com/pconn/pconn/drivers/mongo.Shared).Close
        - (*github.com/pconn/pconn/drivers/mysql.Conn).Close
        - (*github.com/pconn/pconn/scope.Scope).Go # Fails only outside its scope.
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
