package scope_test

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/scope"
)

func TestMiddlewareLeavesNoFileOfAnUpload(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	wantFiles := func(when string, want int) {
		if files, err := os.ReadDir(dir); err != nil || len(files) != want {
			t.Errorf("%s: %d temporary files, want %d (%v)", when, len(files), want, err)
		}
	}
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("upload", "photo")
	_, _ = file.Write(make([]byte, 1024))
	_ = form.Close()

	server := httptest.NewServer(scope.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := r.ParseMultipartForm(1); err != nil {
			t.Error(err)
		}
		wantFiles("in the handler", 1)
	})))
	resp, err := server.Client().Post(server.URL, form.FormDataContentType(), &body)
	if err == nil {
		err = resp.Body.Close()
	}
	server.Close()
	must.OK(t, err)
	wantFiles("afterwards", 0)
}

func TestOuterMiddlewareSeesTheRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(http.ResponseWriter, *http.Request) {})
	r := httptest.NewRequest(http.MethodGet, "/items/7", nil)
	scope.Middleware(mux).ServeHTTP(httptest.NewRecorder(), r)
	if r.Pattern != "GET /items/{id}" {
		t.Errorf("the pattern is %q", r.Pattern)
	}
}
