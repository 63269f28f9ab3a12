package mongo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/keyhash"
)

type credentialsFunc = func(context.Context) (user, password string, err error)

// login is what Config.Credentials has said to one client. Sessions and cursors belong
// to a user, so all of the client's sockets log in as the first one.
type login struct {
	credentials credentialsFunc
	outdated    atomic.Bool // The callback has moved on to another user.

	mu       sync.Mutex
	user     string
	password keyhash.Secret
}

// install makes a client log in through l.
func (l *login) install(cred *options.Credential, traced func(context.Context) context.Context) {
	shim.AskForPassword(cred, func(ctx context.Context) (user, password string, err error) { return l.next(traced(ctx)) })
}

func (l *login) next(ctx context.Context) (user, password string, err error) {
	err = recovered(ctx, "it", func(ctx context.Context) (err error) {
		user, password, err = l.credentials(ctx)
		return err
	})
	if err == nil && user == "" {
		err = errors.New("it returned no user, and neither Config.User nor the URI names one")
	}
	if err != nil {
		return "", "", fmt.Errorf("calling Config.Credentials: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.user == "" || l.user == user {
		l.user, l.password = user, keyhash.NewSecret(password)
	} else {
		l.outdated.Store(true)
	}
	return l.user, l.password.Reveal(), nil
}

// name returns the user whom the callback chose, or "" without a callback.
func (l *login) name() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.user
}
