package main

import (
	"fmt"
	"html"
	"strings"
)

// chart draws the checkout benchmark as bars, each load on a scale of its own.
func chart(res *results) string {
	bars := []struct{ impl, label, colour string }{
		{"sql", "database/sql", "#8c959f"}, {"puddle", "puddle", "#8c959f"}, {"pconn", "pconn", "#0969da"}, {"channel", "bare channel", "#d0d7de"},
	}
	var body strings.Builder
	y := 24
	for _, load := range res.cases["Checkout"] {
		y += 32
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(load))
		times, longest := map[string]float64{}, 0.0
		for _, b := range bars {
			times[b.impl] = median(res.samples[series{"Checkout", load, b.impl, seconds}]).Center * 1e9
			longest = max(longest, times[b.impl])
		}
		for _, b := range bars {
			y += 20
			width := 420 * times[b.impl] / longest
			fmt.Fprintf(&body, `<text x="120" y="%d" text-anchor="end">%s</text><rect x="128" y="%d" width="%.0f" height="15" fill="%s"/><text x="%.0f" y="%d">%.0f ns</text>`+"\n",
				y, b.label, y-12, width, b.colour, 134+width, y, times[b.impl])
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="640" height="%d" font-family="sans-serif" font-size="13">
<rect width="640" height="%[1]d" fill="white"/>
<text x="16" y="26" font-size="15">One checkout and return. Shorter is better; each load has its own scale.</text>
%s</svg>
`, y+16, body.String())
}
