package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/pconn/pconn/pool"
)

// A refusal is an error whose text is meant for the caller.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

var (
	errBadAmount     = refusal{http.StatusBadRequest, "cents must be a whole number from 1 to 1000000"}
	errBadName       = refusal{http.StatusBadRequest, "a name is up to 32 small letters and digits, and begins with a letter"}
	errUnknownShard  = refusal{http.StatusBadRequest, "no such shard"}
	errNotAnOperator = refusal{http.StatusForbidden, "only operators may do that"}
	errUnknownTenant = refusal{http.StatusNotFound, "no such tenant"}
	errTenantExists  = refusal{http.StatusConflict, "that tenant exists already"}
	errAlreadyThere  = refusal{http.StatusConflict, "the tenant is on that shard already"}
)

func asJSON[Answer any](handle func(*http.Request) (Answer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, err := handle(r)
		if err != nil {
			writeError(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // It fails only if the caller has gone.
	})
}

// writeError keeps pconn's errors from the caller, since they can name other tenants.
func writeError(w http.ResponseWriter, r *http.Request, err error) {
	if refused, ok := errors.AsType[refusal](err); ok {
		http.Error(w, refused.text, refused.status)
		return
	}
	if errors.Is(err, pool.ErrBlocked) {
		http.Error(w, "this tenant or a server that it needs is blocked", http.StatusForbidden)
		return
	}
	// pconn counts and logs these itself, without a line for each request.
	foundNoConnection := errors.Is(err, pool.ErrTimeout) || errors.Is(err, pool.ErrTooManyWaiters)
	callerHasGone := errors.Is(r.Context().Err(), context.Canceled)
	if foundNoConnection || callerHasGone {
		http.Error(w, "busy; try again later", http.StatusServiceUnavailable)
		return
	}
	slog.Error("a request failed", "path", r.URL.Path, "error", err)
	http.Error(w, "the request failed; the service's log says why", http.StatusInternalServerError)
}
