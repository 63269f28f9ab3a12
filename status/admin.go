package status

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/safelog"
	"github.com/pconn/pconn/pool"
)

const maxBody = 8 << 10

const notAuthorized = "the application has not authorized this request, so nothing was changed; log in as an operator"

// admin checks, runs and logs an operator's actions.
type admin struct {
	reg       *pool.Registry
	authorize func(*http.Request) (operator string, ok bool)
	origins   *http.CrossOriginProtection
}

func (a *admin) serve(w http.ResponseWriter, r *http.Request) {
	log := a.reg.Logger().With("from", r.RemoteAddr)
	refuse := func(code int, why string) {
		log.Warn("pconn: the status page refused an action", "error", why)
		writeJSON(w, code, answer{Error: "pconn: " + why})
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		refuse(http.StatusMethodNotAllowed, "an action takes POST")
		return
	}
	if a.origins.Check(r) != nil {
		refuse(http.StatusForbidden, "the request comes from another origin, so nothing was changed; use the status page itself. "+
			"If you do, a proxy has rewritten the Host header: have the program name the page's public origin in status.Config.TrustedOrigins")
		return
	}
	operator, ok := a.authorize(r)
	if !ok {
		refuse(http.StatusForbidden, notAuthorized)
		return
	}
	name := strings.ToLower(strings.TrimSpace(r.URL.Query().Get("action")))
	if actions[name] == nil {
		refuse(http.StatusNotFound, fmt.Sprintf("unknown action; add ?action= with one of %v", slices.Sorted(maps.Keys(actions))))
		return
	}
	log = log.With("operator", operator, "action", name)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		refuse(http.StatusBadRequest, fmt.Sprintf("cannot read the request; send at most %d bytes", maxBody))
		return
	}
	p, err := actions[name](a.reg, body)
	switch {
	case err != nil:
		refuse(http.StatusBadRequest, inPlainWords(err))
		return
	case p.IfState != "" && p.IfState != p.state():
		refuse(http.StatusPreconditionFailed, "the value has changed since you were asked, or another run of the process has answered, so nothing was changed; look again")
		return
	case p.MustMatch && p.unmatched != "":
		refuse(http.StatusUnprocessableEntity, "nothing was changed. "+p.unmatched)
		return
	case p.DryRun:
		writeJSON(w, http.StatusOK, p.question())
		return
	}

	// Before it runs, so that the log has it even if the process does not outlive a wait.
	log = a.reg.Logger().With("operator", operator, "from", r.RemoteAddr, "action", name, "arguments", string(body))
	always := safelog.WithoutQuota(context.Background())
	log.WarnContext(always, "pconn: an operator acts on the status page")
	result, err := p.carryOut(operator)
	if err != nil {
		log.WarnContext(always, "pconn: the operator's action ended with an error", "error", err.Error())
		writeJSON(w, codeOf(err), answer{Error: "pconn: " + inPlainWords(err), Pools: p.pools})
		return
	}
	writeJSON(w, http.StatusOK, result)
}

func codeOf(err error) int {
	switch {
	case errors.Is(err, fleetrule.ErrUnreachable):
		return http.StatusGatewayTimeout
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, fleetrule.ErrLagging): // It has taken effect, but is not complete.
		return http.StatusConflict
	case errors.Is(err, pool.ErrShutdown):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}
