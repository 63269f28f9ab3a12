version: "2"

run:
  allow-parallel-runners: true

linters:
  default: none
  enable:
    - errcheck
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - staticcheck
    - unconvert
    - unused
  settings:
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
