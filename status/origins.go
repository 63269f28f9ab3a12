package status

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// trusting returns a check that refuses a browser's requests from all origins but these and the page's own.
func trusting(origins []string) (*http.CrossOriginProtection, error) {
	check := http.NewCrossOriginProtection()
	for i, text := range origins {
		origin, ok := asBrowsersSendIt(text)
		if !ok || check.AddTrustedOrigin(origin) != nil {
			// The text is left out, since an address may hold a password.
			return nil, fmt.Errorf(`pconn: TrustedOrigins[%d] is not an origin; give only a scheme and a host, with any port, such as "https://admin.example:8443"`, i)
		}
	}
	return check, nil
}

// asBrowsersSendIt returns an origin in lower case, and with no default port or closing slash.
func asBrowsersSendIt(text string) (origin string, ok bool) {
	text = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
	u, err := url.Parse(text)
	if err != nil {
		return "", false
	}
	defaultPort, isWeb := defaultPorts[u.Scheme]
	hasOneHost := u.Hostname() != "" && !strings.Contains(u.Host, "*")
	hasNothingElse := text == u.Scheme+"://"+u.Host
	return strings.TrimSuffix(text, defaultPort), isWeb && hasOneHost && hasNothingElse
}
