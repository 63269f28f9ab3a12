package browser

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
)

// Screen is the size of a window, in CSS pixels.
type Screen struct {
	Width, Height int
	IsPhone       bool
}

// These are the screens that the tests use.
var (
	Desktop = Screen{Width: 1200, Height: 800}
	Phone   = Screen{Width: 390, Height: 800, IsPhone: true}
)

// Open starts a browser, and returns once it has loaded the address.
func Open(t *testing.T, screen Screen, address string) *Page {
	t.Helper()
	p := start(t)
	call[nothing](p, "Emulation.setDeviceMetricsOverride", fields{"width": screen.Width, "height": screen.Height, "deviceScaleFactor": 1, "mobile": screen.IsPhone})
	p.Visit(address)
	return p
}

// Visit loads another address than the present one.
func (p *Page) Visit(address string) {
	p.t.Helper()
	call[nothing](p, "Page.navigate", fields{"url": address})
	p.Await(fmt.Sprintf(`location.href === %q && document.readyState === "complete"`, address))
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](p *Page, expression string) (value T) {
	p.t.Helper()
	reply := call[struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}](p, "Runtime.evaluate", fields{"expression": expression, "returnByValue": true})
	if reply.ExceptionDetails != nil {
		p.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	if reply.Result.Value != nil {
		must.OK(p.t, json.Unmarshal(reply.Result.Value, &value))
	}
	return value
}

// Await waits until a JavaScript expression is true.
func (p *Page) Await(condition string) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for !Eval[bool](p, "Boolean("+condition+")") {
		if time.Now().After(deadline) {
			p.t.Fatalf("this never came true: %s\nThe dialog and the results say: %s\nThe page says: %.2000s",
				condition, p.Text("dialog[open]")+p.Text("#results"), p.Text("body"))
		}
		time.Sleep(30 * time.Millisecond)
	}
}

// Element is a JavaScript expression for an element.
type Element string

// Find names the first element that fits a CSS selector, and shows the text.
func Find(selector, text string) Element {
	return Element(fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text))
}

// Text returns what the first element that fits a selector shows, or "".
func (p *Page) Text(selector string) string {
	p.t.Helper()
	return Eval[string](p, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

// AwaitText waits until an element that fits the selector shows the text.
func (p *Page) AwaitText(selector, text string) {
	p.t.Helper()
	p.Await(string(Find(selector, text)))
}

// IsInView tells whether all of an element is on the screen, with nothing over its middle.
func (p *Page) IsInView(e Element) bool {
	p.t.Helper()
	return Eval[bool](p, fmt.Sprintf(`(e => {
		const box = e.getBoundingClientRect();
		const fits = box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth;
		return fits && e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	})(%s)`, e))
}

// Point is a place on the screen.
type Point struct{ X, Y float64 }

// Middle returns where an element is.
func (p *Page) Middle(e Element) Point {
	p.t.Helper()
	return Eval[Point](p, fmt.Sprintf(`(box => ({x: box.x + box.width / 2, y: box.y + box.height / 2}))(%s.getBoundingClientRect())`, e))
}

// Aim waits for an element, scrolls to it if need be, and rests the pointer on it.
func (p *Page) Aim(e Element) Point {
	p.t.Helper()
	p.Await(string(e))
	// A refresh may move it before the pointer has arrived.
	for range 100 {
		if !p.IsInView(e) {
			Eval[nothing](p, string(e)+`.scrollIntoView({block: "center"})`)
		}
		at := p.Middle(e)
		call[nothing](p, "Input.dispatchMouseEvent", fields{"type": "mouseMoved", "x": at.X, "y": at.Y})
		if Eval[bool](p, string(e)+`.matches(":hover")`) && p.Middle(e) == at {
			return at
		}
	}
	p.t.Fatalf("the pointer cannot reach %s", e)
	return Point{}
}

// ClickAt clicks whatever is there. The second click of a double one has the count 2.
func (p *Page) ClickAt(at Point, count int) {
	p.t.Helper()
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		call[nothing](p, "Input.dispatchMouseEvent", fields{"type": event, "x": at.X, "y": at.Y, "button": "left", "clickCount": count})
	}
}

// Click aims at an element and clicks it.
func (p *Page) Click(e Element) {
	p.t.Helper()
	p.ClickAt(p.Aim(e), 1)
}

var keyCodes = map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "ArrowDown": 40}

// Press presses keys, one after the other: "Tab", "Shift+Tab", "Enter", "Escape", "ArrowDown" or a character.
func (p *Page) Press(keys ...string) {
	p.t.Helper()
	const shift = 8
	for _, name := range keys {
		key, isShifted := strings.CutPrefix(name, "Shift+")
		event := fields{"type": "keyDown", "key": key, "windowsVirtualKeyCode": keyCodes[key]}
		if isShifted {
			event["modifiers"] = shift
		}
		if key == "Enter" {
			event["text"] = "\r"
		} else if len([]rune(key)) == 1 {
			event["text"] = key
		}
		call[nothing](p, "Input.dispatchKeyEvent", event)
		call[nothing](p, "Input.dispatchKeyEvent", fields{"type": "keyUp", "key": key, "windowsVirtualKeyCode": keyCodes[key]})
	}
}

// Type presses the key of each character.
func (p *Page) Type(text string) {
	p.t.Helper()
	p.Press(strings.Split(text, "")...)
}

// Screenshot returns what the screen shows, as a PNG file.
func (p *Page) Screenshot() []byte {
	p.t.Helper()
	return call[struct{ Data []byte }](p, "Page.captureScreenshot", fields{}).Data
}
