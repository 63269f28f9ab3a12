package shim

import (
	"context"
	"errors"
	"net/http"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/auth"
)

// A client keeps the password that it was made with, and opens sockets for as long as it
// lives. Nothing public lets it take a new one. So a callback goes in as a mechanism of its
// own, which asks for the password and hands over to the real mechanism. That takes the
// driver's packages under x/, which any release may change. No other file imports them.

const callbackPrefix = "pconn/"

// callbackMechanisms lists the mechanisms to try for each authMechanism.
var callbackMechanisms = map[string][]string{
	"":               {auth.SCRAMSHA256, auth.SCRAMSHA1},
	auth.SCRAMSHA256: {auth.SCRAMSHA256},
	auth.SCRAMSHA1:   {auth.SCRAMSHA1},
	auth.PLAIN:       {auth.PLAIN},
}

// The driver's table of mechanisms has no lock, so this cannot wait for the first use.
func init() {
	for name, mechanisms := range callbackMechanisms {
		auth.RegisterAuthenticatorFactory(callbackPrefix+name, func(cred *auth.Cred, _ *http.Client) (auth.Authenticator, error) {
			return authenticator{cred, mechanisms}, nil
		})
	}
}

// CanAskForPassword tells whether [AskForPassword] works with an authMechanism.
func CanAskForPassword(mechanism string) bool { return callbackMechanisms[mechanism] != nil }

// AskForPassword changes cred so that each socket logs in with what ask returns. The only
// function that the driver passes on to a mechanism is the OIDC callback, so the user and
// the password travel as its two tokens.
func AskForPassword(cred *options.Credential, ask func(context.Context) (user, password string, err error)) {
	*cred = options.Credential{
		AuthMechanism: callbackPrefix + cred.AuthMechanism,
		AuthSource:    cred.AuthSource,
		OIDCMachineCallback: func(ctx context.Context, _ *options.OIDCArgs) (*options.OIDCCredential, error) {
			user, password, err := ask(ctx)
			return &options.OIDCCredential{RefreshToken: &user, AccessToken: password}, err
		},
	}
}

type authenticator struct {
	cred       *auth.Cred
	mechanisms []string
}

func (a authenticator) Auth(ctx context.Context, cfg *driver.AuthConfig) error {
	tokens, err := a.cred.OIDCMachineCallback(ctx, nil)
	if err != nil {
		return err
	}
	cred := &auth.Cred{Source: a.cred.Source, Username: *tokens.RefreshToken, Password: tokens.AccessToken, PasswordSet: true}
	for _, name := range a.mechanisms {
		var mechanism auth.Authenticator
		if mechanism, err = auth.CreateAuthenticator(name, cred, nil); err != nil {
			return WithoutPassword(err)
		}
		err = mechanism.Auth(ctx, cfg)
		if refusal, ok := errors.AsType[driver.Error](err); !ok || refusal.NetworkError() {
			break
		}
	}
	return err
}

func (a authenticator) Reauth(ctx context.Context, cfg *driver.AuthConfig) error {
	return a.Auth(ctx, cfg)
}
