// Command agent is a test's way into its guest. It stands in for sshd, whose key
// exchange is slow under emulation. The guest's network holds only the test.
package main

import (
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("the usage is agent HOST:PORT")
	}
	handle("POST /run", run)
	handle("PUT /file/{path...}", writeFile)
	handle("GET /socket/{path...}", readSocket)
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}

func handle(pattern string, answer func(*http.Request) ([]byte, error)) {
	http.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		out, err := answer(r)
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			out = append(out, err.Error()...)
		}
		_, _ = w.Write(out) // The test may have given up.
	})
}

func run(r *http.Request) ([]byte, error) {
	script, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(r.Context(), "sh", "-ec", string(script)).CombinedOutput()
}

// writeFile replaces a file in one step, since a kubelet may be watching.
func writeFile(r *http.Request) ([]byte, error) {
	path := "/" + r.PathValue("path")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".new")
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(file, r.Body)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return nil, os.Rename(file.Name(), path)
}

func readSocket(r *http.Request) ([]byte, error) {
	conn, err := net.Dial("unix", "/"+r.PathValue("path"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return io.ReadAll(conn)
}
