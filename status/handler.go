package status

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/pconn/pconn/pool"
)

// NewHandler returns a read-only handler that shows reg, or [pool.Default] if reg
// is nil. It works under any path, and its page loads nothing else.
func NewHandler(reg *pool.Registry) http.Handler { return NewAdminHandler(reg, nil) }

// NewAdminHandler is like [NewHandler], but lets operators act: cap, block, kill, pause, and
// change limits and classes. The page has buttons for that, and scripts POST JSON to it.
//
// authorize is called for each request, and tells whether its sender may act and who that
// is, for the registry's log. Everybody else gets the read-only page, as all do if it is
// nil. Actions that a browser sends from another origin are refused. Behind a proxy that
// rewrites the Host header, use [New].
func NewAdminHandler(reg *pool.Registry, authorize func(*http.Request) (operator string, ok bool)) http.Handler {
	h, _ := New(reg, Config{Authorize: authorize}) // Only an origin can be invalid.
	return h
}

// Config holds the settings of [New].
type Config struct {
	// Authorize tells who may act, as for [NewAdminHandler]. By default nobody may.
	Authorize func(*http.Request) (operator string, ok bool)
	// TrustedOrigins are where operators' browsers find the page, such as "http://admin.example:8080".
	// They are needed if a proxy rewrites the Host header, since the page's own actions may
	// then seem to come from another origin. Any page of a trusted origin can act in the name of an
	// operator who visits it. By default there are none.
	TrustedOrigins []string
}

// New is like [NewAdminHandler], with more settings. It fails if a trusted origin is malformed.
func New(reg *pool.Registry, cfg Config) (http.Handler, error) {
	origins, err := trusting(cfg.TrustedOrigins)
	if err != nil {
		return nil, err
	}
	if reg == nil {
		reg = pool.Default()
	}
	past := historyOf(reg)
	h := &handler{look: func() snapshot { return takeSnapshot(reg, past) }}
	if cfg.Authorize != nil {
		h.admin = &admin{reg, cfg.Authorize, origins}
	}
	return h, nil
}

type handler struct {
	look  func() snapshot
	admin *admin // nil if it is read-only
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case h.admin != nil && (r.Method == http.MethodPost || r.URL.Query().Has("action")):
		h.admin.serve(w, r)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		h.show(w, r)
	default:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "pconn: the status page is read-only; use GET", http.StatusMethodNotAllowed)
	}
}

func (h *handler) show(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("Vary", "Accept")
	query := r.URL.Query()
	format := strings.ToLower(query.Get("format"))
	if format == "" && strings.Contains(strings.ToLower(r.Header.Get("Accept")), "application/json") {
		format = "json"
	}
	switch format {
	case "json":
		writeJSON(w, http.StatusOK, newReport(h.look()))
	case "", "html":
		writePage(w, "page.html", newPage(newReport(h.look()), newView(query, h.mayAct(r))))
	case "figures": // This and the next serve the page's scripts, and are no part of the API.
		writePage(w, "figures.html", newPage(newReport(h.look()), newView(query, h.mayAct(r))))
	case "choices":
		if h.mayAct(r) {
			writeJSON(w, http.StatusOK, newChoices(h.look()))
		} else {
			writeJSON(w, http.StatusForbidden, answer{Error: "pconn: " + notAuthorized})
		}
	default:
		http.Error(w, "pconn: unknown format; use html or json", http.StatusBadRequest)
	}
}

func (h *handler) mayAct(r *http.Request) (ok bool) {
	if h.admin != nil {
		_, ok = h.admin.authorize(r)
	}
	return ok
}

func writeJSON[T report | answer | choices](w http.ResponseWriter, code int, v T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(v) // Fails only if the client has gone.
}
