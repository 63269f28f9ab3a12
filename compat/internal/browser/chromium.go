// Package browser drives a real Chromium through its DevTools pipe, with real mouse and key events.
package browser

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// Alias is a name under which the browser finds 127.0.0.1. Unlike that address it is not a secure
// context, so the browser treats it as it does a plain HTTP host on a company's network.
const Alias = "admin.test"

const patience = time.Minute

// Page is the one tab of a Chromium. Only the test's own goroutine may use it.
type Page struct {
	t        *testing.T
	requests *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	lastID   int
}

// fields are the parameters of a call. Their types differ from one to the next.
type fields map[string]any

// nothing is the result of a call that has none of use.
type nothing struct{}

// start runs a Chromium, which can reach only loopback, until the test ends.
func start(t *testing.T) *Page {
	chromium := server.Program(t, "chromium")
	// Not t.TempDir, whose removal fails the test if a process of Chromium still writes.
	profile := must.Get(os.MkdirTemp("", "pconn-chromium-"))(t)
	flags := []string{
		"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--user-data-dir=" + profile,
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions",
		"--disable-smooth-scrolling", "--no-startup-window", "--remote-debugging-pipe",
		"--no-proxy-server", "--host-resolver-rules=MAP " + Alias + " 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // Chromium does not start as root without it.
	}
	itsInput, requests, err := os.Pipe()
	must.OK(t, err)
	replies, itsOutput, err := os.Pipe()
	must.OK(t, err)
	cmd := exec.Command(chromium, flags...)
	cmd.ExtraFiles = []*os.File{itsInput, itsOutput}
	must.OK(t, cmd.Start())
	must.OK(t, itsInput.Close())
	must.OK(t, itsOutput.Close())
	t.Cleanup(func() {
		_ = requests.Close() // Chromium ends when its pipe does.
		_ = replies.Close()
		kill := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		kill.Stop()
		_ = os.RemoveAll(profile)
	})

	p := &Page{t: t, requests: requests, replies: replies, reader: bufio.NewReader(replies)}
	tab := call[struct{ TargetID string }](p, "Target.createTarget", fields{"url": "about:blank"})
	p.session = call[struct{ SessionID string }](p, "Target.attachToTarget", fields{"targetId": tab.TargetID, "flatten": true}).SessionID
	call[nothing](p, "Runtime.enable", fields{})
	call[nothing](p, "Log.enable", fields{})
	call[nothing](p, "Emulation.setFocusEmulationEnabled", fields{"enabled": true})
	return p
}

// message is a reply or an event.
type message struct {
	ID             int
	Method         string
	Params, Result json.RawMessage
	Error          *struct{ Message string }
}

// call sends a command, and reads events until its reply has come.
func call[Result any](p *Page, method string, params fields) (result Result) {
	p.t.Helper()
	p.lastID++
	request := fields{"id": p.lastID, "method": method, "params": params}
	if p.session != "" {
		request["sessionId"] = p.session
	}
	must.Get(p.requests.Write(append(must.Get(json.Marshal(request))(p.t), 0)))(p.t)
	must.OK(p.t, p.replies.SetReadDeadline(time.Now().Add(patience)))
	for {
		text, err := p.reader.ReadBytes(0)
		if err != nil {
			p.t.Fatalf("chromium has not answered %s: %v", method, err)
		}
		var m message
		must.OK(p.t, json.Unmarshal(text[:len(text)-1], &m))
		if m.ID != p.lastID {
			p.reportFault(m)
			continue
		}
		if m.Error != nil {
			p.t.Fatalf("%s: %s", method, m.Error.Message)
		}
		must.OK(p.t, json.Unmarshal(m.Result, &result))
		return result
	}
}

// reportFault fails the test for an error in a script, and for whatever the page's policy has blocked.
func (p *Page) reportFault(event message) {
	switch event.Method {
	case "Runtime.exceptionThrown":
		p.t.Errorf("a script has failed: %s", event.Params)
	case "Log.entryAdded":
		var params struct {
			Entry struct{ Source, Level, Text string }
		}
		must.OK(p.t, json.Unmarshal(event.Params, &params))
		if entry := params.Entry; entry.Level == "error" && entry.Source != "network" {
			p.t.Errorf("the browser complains: %s", entry.Text)
		}
	}
}
