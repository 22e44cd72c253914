package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// nginxConfigTemplate runs nginx as one process, with all its files in the prefix directory.
const nginxConfigTemplate = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
access_log off;
client_body_temp_path body;
proxy_temp_path proxy;
fastcgi_temp_path fastcgi;
uwsgi_temp_path uwsgi;
scgi_temp_path scgi;
%s
}
`

// StartNginx starts nginx with config inside its http block, and waits until it
// accepts connections at addr. config must listen on addr; see [ReserveAddr].
func StartNginx(t T, addr, config string) *Process {
	t.Helper()
	program, dir := FindProgram(t, "nginx"), t.TempDir()
	configPath := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, nginxConfigTemplate, config), 0o600); err != nil {
		t.Fatalf("writing nginx.conf: %v", err)
	}
	p := Start(t, exec.Command(program, "-p", dir, "-e", "stderr", "-c", configPath))
	p.WaitListening(addr)
	return p
}
