package status

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"time"
)

const (
	defaultWait = 10 * time.Second
	maxWait     = 10 * time.Minute
	maxExpiry   = 365 * 24 * time.Hour
)

// options are the fields that every action takes.
type options struct {
	DryRun    bool     `json:"dry_run"`
	MustMatch bool     `json:"must_match"`
	IfState   string   `json:"if_state"`
	Fleet     bool     `json:"fleet"`
	Expires   *float64 `json:"expires_seconds"`
}

func (o options) common() options { return o }

// arguments are the fields of one action.
type arguments interface{ common() options }

// decode refuses any field that A lacks: a misspelt "user" would widen a match, and a pause
// that ignored one would stop all the others.
func decode[A arguments](body []byte) (args A, err error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&args); err != nil {
		return args, explainJSON[A](err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return args, errors.New("the body goes on after its JSON object; send one action at a time")
	}
	return args, nil
}

// explainJSON words an error of package json for somebody who does not know Go.
func explainJSON[A arguments](err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		field := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		return fmt.Errorf("the field %s must be %s", quote(field), kindInWords(wrong.Type))
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf("this action has no field %s; it takes %s", requote(field), strings.Join(fieldsOf[A](), ", "))
	}
	return errors.New("the body must be a JSON object with the action's own fields")
}

func kindInWords(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int:
		return "a whole number, without quotes"
	case reflect.Float64:
		return "a number, without quotes"
	case reflect.Bool:
		return "true or false"
	}
	return "text, in quotes"
}

func fieldsOf[A arguments]() (names []string) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[A]()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// wait is how long the leases get to come back.
type wait struct {
	Seconds *float64 `json:"wait_seconds"`
}

func (w wait) duration() (time.Duration, error) {
	if w.Seconds == nil {
		return defaultWait, nil
	}
	if *w.Seconds < 0 || *w.Seconds > maxWait.Seconds() {
		return 0, fmt.Errorf("wait_seconds is %v; use 0 to %v", *w.Seconds, maxWait.Seconds())
	}
	return fromSeconds(*w.Seconds), nil
}

// newLimit is a count, 0 for the default, or -1 for no limit.
type newLimit struct {
	Limit *int `json:"limit"`
}

func (l newLimit) value() (int, error) {
	const advice = "give a count, 0 for the default, or -1 for no limit"
	if l.Limit == nil {
		return 0, errors.New("the limit is missing; " + advice)
	}
	if *l.Limit < -1 {
		return 0, fmt.Errorf("the limit is %d; %s", *l.Limit, advice)
	}
	return *l.Limit, nil
}
