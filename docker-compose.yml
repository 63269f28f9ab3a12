# The example service with two MySQL servers, MongoDB, Prometheus and Grafana:
#
#   docker compose up --build
#
#   http://127.0.0.1:8080/tenants/shop01  the service
#   http://127.0.0.1:8081/status          the status page, without its actions, since the host is not the service's machine
#   http://127.0.0.1:3000                 Grafana, with the dashboard
#   http://127.0.0.1:9090/alerts          Prometheus, with the alert rules
#
# The passwords are no secret, so ports are published on loopback only, and the
# databases' not at all. CONTRIBUTING.md says how far this file has been checked.
name: pconn

x-health: &health
  interval: 2s
  timeout: 10s
  retries: 60

x-examples: &examples
  context: .
  dockerfile: examples/compose/Dockerfile
  target: examples

x-demo: &demo
  build: *examples
  # The example's own network, so that the demo counts as an operator, and the
  # addresses that it prints are those published below.
  network_mode: service:example
  depends_on:
    example: {condition: service_healthy}
    prometheus: {condition: service_healthy}

x-mysql: &mysql
  image: mysql:8.4
  environment:
    MYSQL_ROOT_PASSWORD: example
  healthcheck:
    <<: *health
    # Over TCP, which the server that initializes the data does not offer.
    test: [CMD, mysqladmin, ping, --host=127.0.0.1, --password=example, --silent]

x-member: &member
  <<: *mysql
  profiles: [failover]

services:
  shard-a: *mysql
  shard-b: *mysql

  mongo:
    image: mongo:8.0
    command: [--wiredTigerCacheSizeGB, "0.25"]
    environment:
      # With the image's own value, MongoDB 8 refuses to start on Linux 6.19 to 7.0.13.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: root
      MONGO_INITDB_ROOT_PASSWORD: example
    healthcheck:
      <<: *health
      # By name, since the server that initializes the data listens on loopback.
      test: [CMD, mongosh, --host, mongo, --quiet, --eval, "db.runCommand({ping: 1})"]

  example:
    build: *examples
    command: [service, -listen, ":8080", -admin, ":8081"]
    environment:
      MYSQL_A: root:example@tcp(shard-a:3306)/
      MYSQL_B: root:example@tcp(shard-b:3306)/
      MONGO_URI: mongodb://root:example@mongo:27017/admin
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    depends_on:
      shard-a: {condition: service_healthy}
      shard-b: {condition: service_healthy}
      mongo: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8081/ready"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./examples/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./metrics/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pconn.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./examples/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/pconn.yml:ro
      - ./examples/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/pconn.yml:ro
      - ./metrics/dashboard.json:/etc/grafana/dashboards/pconn.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]

  # Keeps one server's budget full, so that there is something to watch.
  load:
    <<: *demo
    command: [demo, -service, "127.0.0.1:8080", -admin, "127.0.0.1:8081", -prometheus, "prometheus:9090", -stay]

  # make demo and make test run these two where they cannot have the servers themselves.
  demo:
    <<: *demo
    profiles: [make]
    command: [demo, -service, "127.0.0.1:8080", -admin, "127.0.0.1:8081", -prometheus, "prometheus:9090"]

  test:
    profiles: [make]
    build:
      <<: *examples
      target: test
    init: true
    command: [make, test]

  # A primary and two replicas, which the demo sets up and then switches over:
  #
  #   docker compose --profile failover run --rm --build failover
  failover:
    profiles: [failover]
    build: *examples
    command: [failover, -hosts, "mysql-a:3306,mysql-b:3306,mysql-c:3306"]
    environment:
      MYSQL_ADMIN: root:example
    depends_on:
      mysql-a: {condition: service_healthy}
      mysql-b: {condition: service_healthy}
      mysql-c: {condition: service_healthy}

  mysql-a:
    <<: *member
    command: [--server-id=1, --gtid-mode=ON, --enforce-gtid-consistency=ON]

  mysql-b:
    <<: *member
    command: [--server-id=2, --gtid-mode=ON, --enforce-gtid-consistency=ON]

  mysql-c:
    <<: *member
    command: [--server-id=3, --gtid-mode=ON, --enforce-gtid-consistency=ON]
