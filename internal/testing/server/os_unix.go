//go:build unix

package server

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
)

// removeAfterExit leaves a shell waiting on a pipe that closes when this process
// ends. The shell gives the server a moment to die, and removes path.
func removeAfterExit(path string) (dismiss func(), err error) {
	cmd := exec.Command("/bin/sh", "-c", `read -r line; sleep 1; rm -rf "$1"`, "sh", path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Out of reach of Ctrl-C.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}), nil
}

// dropRoot returns a function that makes a command run as nobody, who is given
// dir and all in it. For any user but root, that function does nothing.
func dropRoot(dir string) (func(*exec.Cmd) *exec.Cmd, error) {
	if os.Geteuid() != 0 {
		return func(cmd *exec.Cmd) *exec.Cmd { return cmd }, nil
	}
	const nobody = 65534
	return func(cmd *exec.Cmd) *exec.Cmd {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			return cmd
		}, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			return cmp.Or(err, os.Chown(path, nobody, nobody))
		})
}

// Pause freezes the server, as a stalled disk or virtual machine would, until resume is called.
func (p *process) Pause() (resume func()) {
	// A signal fails only if the server has exited.
	_ = p.cmd.Process.Signal(syscall.SIGSTOP)
	return func() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
}
