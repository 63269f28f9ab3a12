package shop

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

var errBadAmount = errors.New("cents must be a whole number from 1 to 1000000")

type answer map[string]int64

func (s *Shop) route(handle func(*tenant, *http.Request) (answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		t := s.tenants[r.PathValue("tenant")]
		if t == nil {
			http.Error(w, "no such tenant; try "+Tenant(0), http.StatusNotFound)
			return
		}
		a, err := handle(t, r)
		switch {
		case errors.Is(err, errBadAmount):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, pool.ErrTimeout), errors.Is(err, pool.ErrTooManyWaiters):
			// A real service logs these errors instead: they name other tenants.
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(a) // Fails only if the client has gone.
		}
	}
}

// summary asks both databases at once.
func (t *tenant) summary(r *http.Request) (answer, error) {
	var orders, visits int64
	err := scope.Run(r.Context(), func(_ context.Context, s *scope.Scope) error {
		s.Go(func(ctx context.Context) error {
			return t.orders.QueryRowContext(ctx, "SELECT COUNT(*) FROM orders").Scan(&orders)
		})
		s.Go(func(ctx context.Context) (err error) {
			visits, err = t.visit(ctx)
			return err
		})
		return nil
	})
	return answer{"orders": orders, "visits": visits}, err
}

// visit counts a visit. Its connection goes back when the task ends.
func (t *tenant) visit(ctx context.Context) (int64, error) {
	conn, err := t.visits.Connect(ctx)
	if err != nil {
		return 0, err
	}
	var counter struct{ Visits int64 }
	err = conn.Database().Collection("counters").FindOneAndUpdate(ctx,
		bson.M{"_id": "home"}, bson.M{"$inc": bson.M{"visits": 1}},
		options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&counter)
	return counter.Visits, err
}

func (t *tenant) order(r *http.Request) (answer, error) {
	cents, err := strconv.Atoi(r.FormValue("cents"))
	if err != nil || cents < 1 || cents > 1_000_000 {
		return nil, errBadAmount
	}
	result, err := t.orders.ExecContext(r.Context(), "INSERT INTO orders (cents) VALUES (?)", cents)
	if err != nil {
		return nil, err
	}
	id, err := result.LastInsertId()
	return answer{"order": id}, err
}

// report stands for a slow query. The middleware returns its connection.
func (t *tenant) report(r *http.Request) (answer, error) {
	conn, err := t.reports.Connect(r.Context())
	if err != nil {
		return nil, err
	}
	var cents int64
	err = conn.QueryRowContext(r.Context(), "SELECT COALESCE(SUM(cents), 0), SLEEP(1) FROM orders").Scan(&cents, new(int))
	return answer{"cents": cents}, err
}
