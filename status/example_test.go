package status_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

func Example() {
	reg, err := pool.NewRegistry(pool.Config{MaxConns: 500})
	if err != nil {
		log.Fatal(err)
	}
	admin := http.NewServeMux()
	admin.Handle("/debug/pconn", status.NewHandler(reg))

	answer := httptest.NewRecorder()
	admin.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/pconn?format=json", nil))
	fmt.Print(answer.Body)
	// Output:
	// {
	//   "problems": [],
	//   "process": {
	//     "sockets": 0,
	//     "limit": 500,
	//     "waiting": 0
	//   },
	//   "servers": [],
	//   "pools": []
	// }
}
