package status

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/pconn/pconn/pool"
)

// NewHandler returns a read-only handler that shows reg, or [pool.Default] if reg
// is nil. It works under any path, and its page loads nothing else.
func NewHandler(reg *pool.Registry) http.Handler {
	if reg == nil {
		reg = pool.Default()
	}
	return handler(reg.Info)
}

type handler func() pool.Info

func (info handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "pconn: the status page is read-only; use GET", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Add("Vary", "Accept")

	query := r.URL.Query()
	format := strings.ToLower(query.Get("format"))
	if format == "" && strings.Contains(strings.ToLower(r.Header.Get("Accept")), "application/json") {
		format = "json"
	}
	switch format {
	case "json":
		w.Header().Set("Content-Type", "application/json")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(newReport(info())) // Fails only if the client has gone.
	case "", "html":
		writePage(w, newPage(newReport(info()), query))
	default:
		http.Error(w, "pconn: unknown format; use html or json", http.StatusBadRequest)
	}
}
