package status

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pconn/pconn/pool"
)

// quote sets a name off from the words around it. Unlike %q, it adds no backslash.
func quote(name string) string {
	visible := strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, name)
	return "“" + visible + "”"
}

var goString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// requote rewrites the names in one of the registry's errors as quote does.
func requote(text string) string {
	return goString.ReplaceAllStringFunc(text, func(quoted string) string {
		name, err := strconv.Unquote(quoted)
		if err != nil {
			return quoted
		}
		return quote(name)
	})
}

// String describes the match, as in `user “acme”, database “shop”`.
func (m match) String() string { return requote(pool.Match(m).String()) }

// count returns "1 pool" or "2 pools".
func count(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// limitInWords words a limit as the registry's setters take it. The page's fields take the same words.
func limitInWords(n int) string {
	switch n {
	case 0:
		return "default"
	case pool.Unlimited:
		return "unlimited"
	}
	return strconv.Itoa(n)
}

// someOf lists a few names, and says how many it has left out.
func someOf(names []string) string {
	const most = 8
	text := strings.Join(first(names, most), ", ")
	if len(names) > most {
		text += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return text
}

func fromSeconds(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// duration words a time, as in "750ms", "1m31s" or "4h".
func duration(seconds float64) string {
	d := fromSeconds(seconds)
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	text := d.Round(time.Second).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
