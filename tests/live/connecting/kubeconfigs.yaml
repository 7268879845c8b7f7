# Each case is given to kubectl and to kube-berth. Both must list the nodes, unless the case has `fails`. Then both
# must fail, and kube-berth's message must hold that text.
#
# `cluster` and `user` are the kubeconfig's entries. `cluster` is laid over one that works, and `user` replaces an
# administrator's token. `env` is the environment, and `files` are written beside the kubeconfig, as are the
# certificates from certificates.rs. Words such as $PORT are filled in by table.rs.
#
# Only the proxies know names under .test, 192.0.2.1 and 2001:db8::1.

# Proxies from the environment
- {name: no proxy, cluster: &hidden {server: "https://api.cluster.test:$PORT"}, fails: no answer from}
- {name: HTTPS_PROXY, cluster: *hidden, env: {HTTPS_PROXY: "http://$PROXY"}}
- {name: in lower case, cluster: *hidden, env: {https_proxy: "http://$PROXY/"}}
- {name: upper case wins, cluster: *hidden, env: {HTTPS_PROXY: "http://$PROXY", https_proxy: "http://$CLOSED"}}
- {name: an empty variable is unset, cluster: *hidden, env: {HTTPS_PROXY: "", https_proxy: "http://$PROXY"}}
- {name: a proxy without a scheme, cluster: *hidden, env: {HTTPS_PROXY: $PROXY}}
- {name: HTTP_PROXY is not for HTTPS, cluster: *hidden, env: {HTTP_PROXY: $PROXY}, fails: no answer from}
- {name: ALL_PROXY is not read, cluster: *hidden, env: {ALL_PROXY: "http://$PROXY"}, fails: no answer from}
- {name: a proxy that is down, cluster: *hidden, env: {HTTPS_PROXY: $CLOSED}, fails: "through the proxy http://$CLOSED"}
- {name: a login, cluster: *hidden, env: {HTTPS_PROXY: "http://ann:hush%40%2F@$GUARDED_PROXY"}}
- {name: a login without a scheme, cluster: *hidden, env: {HTTPS_PROXY: "ann:hush%40%2F@$GUARDED_PROXY"}}
- {name: a wrong login, cluster: *hidden, env: {HTTPS_PROXY: "http://ann:hush@$GUARDED_PROXY"}, fails: proxy authorization}
- {name: a proxy with TLS, cluster: *hidden, env: {HTTPS_PROXY: "https://$TLS_PROXY"}}
- name: a proxy with TLS is verified
  cluster: {server: "https://self-signed.test:$PORT", certificate-authority: self-signed.crt}
  env: {HTTPS_PROXY: "https://$TLS_PROXY"}
  fails: UnknownIssuer
- {name: socks5, cluster: *hidden, env: {HTTPS_PROXY: "socks5://$PROXY"}}
- {name: socks5h, cluster: *hidden, env: {HTTPS_PROXY: "socks5h://$PROXY"}}
- {name: socks5 with a login, cluster: *hidden, env: {HTTPS_PROXY: "socks5://ann:hush%40%2F@$GUARDED_PROXY"}}
- {name: socks5 with a needless login, cluster: *hidden, env: {HTTPS_PROXY: "socks5://ann:hush@$PROXY"}}
- {name: socks5 with a wrong login, cluster: *hidden, env: {HTTPS_PROXY: "socks5://ann:hush@$GUARDED_PROXY"}, fails: proxy}
- {name: plain HTTP, cluster: &plain {server: "http://api.cluster.test:$PLAIN_PORT"}, env: {HTTP_PROXY: $PROXY}}
- {name: plain HTTP with a login, cluster: *plain, env: {http_proxy: "http://ann:hush%40%2F@$GUARDED_PROXY"}}
- {name: HTTPS_PROXY is not for HTTP, cluster: *plain, env: {HTTPS_PROXY: $PROXY}, fails: no answer from}
- {name: loopback is never proxied, env: {HTTPS_PROXY: $CLOSED}}
- {name: nor is localhost, cluster: {server: "https://localhost:$PORT"}, env: {HTTPS_PROXY: $CLOSED}}

# NO_PROXY. A server that it covers is dialled directly, which fails.
- {name: a name, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: api.cluster.test}, fails: &direct "$PORT: "}
- {name: a domain, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, no_proxy: "other, Cluster.TEST ,"}, fails: *direct}
- {name: a suffix, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: .cluster.test}, fails: *direct}
- {name: a starred suffix, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "*.cluster.test"}, fails: *direct}
- {name: a star, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "other,*"}, fails: *direct}
- {name: the port, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "cluster.test:$PORT"}, fails: *direct}
- {name: another port, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "cluster.test:1"}}
- {name: a suffix is not the name, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: .api.cluster.test}}
- {name: part of a label, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: luster.test}}
- {name: a trailing comma, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "10.96.0.0/12,.svc,"}}
- {name: nonsense, cluster: *hidden, env: {HTTPS_PROXY: $PROXY, NO_PROXY: ",:,[,/8,.,a b"}}
- {name: a range, cluster: &v4 {server: "https://192.0.2.1:$PORT"}, env: {HTTPS_PROXY: $PROXY, NO_PROXY: 192.0.2.9/24}, fails: *direct}
- {name: an address, cluster: *v4, env: {HTTPS_PROXY: $PROXY, NO_PROXY: 192.0.2.1}, fails: *direct}
- {name: other ranges, cluster: *v4, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "192.0.2.128/25,192.0.2.10,::/0"}}
- {name: an IPv6 range, cluster: &v6 {server: "https://[2001:db8::1]:$PORT"}, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "2001:db8::/32"}, fails: *direct}
- {name: an IPv6 address, cluster: *v6, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "2001:db8:0::1"}, fails: *direct}
- {name: IPv6 with a port, cluster: *v6, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "[2001:db8::1]:$PORT"}, fails: *direct}
- {name: another IPv6 range, cluster: *v6, env: {HTTPS_PROXY: $PROXY, NO_PROXY: "fd00::/8"}}
- {name: IPv6 over socks5, cluster: *v6, env: {HTTPS_PROXY: "socks5://$PROXY"}}

# proxy-url
- name: proxy-url beats the environment
  cluster: {server: "https://api.cluster.test:$PORT", proxy-url: "http://ann:hush%40%2F@$GUARDED_PROXY"}
  env: {HTTPS_PROXY: $CLOSED, NO_PROXY: "*"}
- {name: proxy-url with socks5, cluster: {server: "https://api.cluster.test:$PORT", proxy-url: "socks5://$PROXY"}}
- {name: proxy-url applies to loopback, cluster: {proxy-url: "http://$CLOSED"}, fails: through the proxy}
- {name: proxy-url needs a scheme, cluster: {proxy-url: $PROXY}, fails: proxy-url}
- {name: proxy-url with another scheme, cluster: {proxy-url: "ftp://ann:hush@$PROXY"}, fails: proxy-url}
- {name: an empty proxy-url, cluster: {proxy-url: ""}}

# Addresses
- {name: no scheme is HTTP, cluster: {server: "127.0.0.1:$PLAIN_PORT"}}
- {name: no scheme with a name, cluster: {server: "localhost:$PLAIN_PORT"}}
- {name: no scheme for HTTPS, cluster: {server: "127.0.0.1:$PORT"}, fails: start its address with https://}
- {name: a trailing slash, cluster: {server: "https://127.0.0.1:$PORT/"}}
- {name: a path, cluster: {server: "http://127.0.0.1:$GATEWAY_PORT/clusters/one"}}
- {name: a port that is no number, cluster: {server: "https://127.0.0.1:port"}, fails: "server: it is neither"}

# The server's certificate
- {name: an empty tls-server-name, cluster: {server: "https://api.cluster.test:$PORT", tls-server-name: ""}, env: &proxied {HTTPS_PROXY: $PROXY}}
- {name: a name that the certificate lacks, cluster: {tls-server-name: alias-of-api.cluster.test}, fails: not valid for name}
- {name: an authority as data, cluster: {certificate-authority: "", certificate-authority-data: $ROOT_DATA}}
- {name: an authority twice, cluster: {certificate-authority-data: $ROOT_DATA}, fails: cannot both be set}
- {name: an authority among others, cluster: {certificate-authority: all.crt}, files: {all.crt: "# Ours\n$STRANGER_PEM\n$ROOT_PEM"}}
- {name: a missing authority, cluster: {certificate-authority: gone.crt}, fails: gone.crt}
- {name: an authority that is no PEM, cluster: {certificate-authority: a.crt}, files: {a.crt: text}, fails: no PEM certificate}
- {name: another authority, cluster: {certificate-authority: stranger.crt}, fails: UnknownIssuer}
- {name: the system's authorities, cluster: {certificate-authority: ""}, env: {SSL_CERT_FILE: root.crt}}
- {name: unknown to the system, cluster: {certificate-authority: ""}, env: {SSL_CERT_FILE: stranger.crt}, fails: UnknownIssuer}
- {name: an authority replaces the system's, cluster: {certificate-authority: stranger.crt}, env: {SSL_CERT_FILE: root.crt}, fails: UnknownIssuer}
- {name: expired, cluster: {tls-server-name: expired.test}, fails: expired}
- {name: pinned, cluster: {certificate-authority: api.cluster.crt}}
- {name: another is pinned, cluster: {certificate-authority: proxy.crt}, fails: UnknownIssuer}
- {name: pinned and expired, cluster: {tls-server-name: expired.test, certificate-authority: expired.crt}, fails: Expired}
- {name: self-signed, cluster: {server: "https://self-signed.test:$PORT", certificate-authority: self-signed.crt}, env: *proxied}
- {name: self-signed and unknown, cluster: {tls-server-name: self-signed.test}, fails: invalid peer certificate}
- {name: self-signed for another name, cluster: {tls-server-name: alias-of-self-signed.test, certificate-authority: self-signed.crt}, fails: not valid for name}
- {name: self-signed and expired, cluster: {tls-server-name: self-signed-expired.test, certificate-authority: self-signed-expired.crt}, fails: Expired}
- {name: self-signed for a client, cluster: {tls-server-name: self-signed-client.test, certificate-authority: self-signed-client.crt}, fails: InvalidPurpose}
- {name: issued by a pinned leaf, cluster: {tls-server-name: under-leaf.test, certificate-authority: leaf.crt}, fails: UnknownIssuer}
- {name: issued by an expired authority, cluster: {tls-server-name: under-expired-root.test, certificate-authority: expired-root.crt}, fails: UnknownIssuer}
- {name: issued by an authority for clients, cluster: {tls-server-name: under-client-root.test, certificate-authority: client-root.crt}, fails: UnknownIssuer}
- {name: issued by one that may not sign, cluster: {tls-server-name: under-unsigning-root.test, certificate-authority: unsigning-root.crt}, fails: UnknownIssuer}
- {name: verification turned off, cluster: {tls-server-name: expired.test, certificate-authority: "", insecure-skip-tls-verify: true}}
- {name: turned off beside an authority, cluster: {insecure-skip-tls-verify: true}, fails: cannot both be set}

# Credentials
- {name: a wrong token, user: {token: hush}, fails: refused the credentials}
- {name: a token file with a newline, user: {tokenFile: token}, files: {token: "$TOKEN\r\n"}}
- {name: the file beats the token, user: {token: hush, tokenFile: token}, files: {token: $TOKEN}}
- {name: even if it is wrong, user: {token: $TOKEN, tokenFile: token}, files: {token: hush}, fails: refused the credentials}
- {name: the token stands in for a missing file, user: {token: $TOKEN, tokenFile: gone}}
- {name: a missing token file, user: {tokenFile: gone}, fails: "tokenFile: cannot read"}
- {name: an empty token file, user: {tokenFile: token}, files: {token: "\n"}, fails: is empty}
- {name: a token and a password, user: {token: $TOKEN, username: ann, password: hush}, fails: cannot both be set}
- {name: a client certificate, user: {client-certificate: admin.crt, client-key: admin.key, token: ""}}
- {name: X.509 v1, user: {client-certificate: admin-v1.crt, client-key: admin.key}}
- {name: both in one file, user: {client-certificate: both.pem, client-key: both.pem}, files: {both.pem: "$ADMIN_KEY_PEM$ADMIN_PEM"}}
- {name: a certificate without its key, user: {client-certificate: admin.crt}, fails: needs client-key}
- {name: the wrong key, user: {client-certificate: admin-v1.crt, client-key: stranger.key}, fails: does not belong}
- {name: a key without a certificate, user: {client-key: admin.key, token: $TOKEN}}
- {name: the provider oidc sends its token, user: {auth-provider: {name: oidc, config: {idp-issuer-url: "https://$CLOSED", client-id: a, id-token: $JWT}}}, fails: refused the credentials}
- {name: the provider gcp, user: {auth-provider: {name: gcp}}, fails: exec plugin}

# Impersonation
- {name: as someone without rights, user: {token: $TOKEN, as: ann}, fails: missing the permission}
- {name: as a group with rights, user: {token: $TOKEN, as: ann, as-uid: "7", as-groups: [staff, "system:masters"], as-user-extra: {example.com/Team: [a, b]}}}
- {name: a group without a user, user: {token: $TOKEN, as-groups: ["system:masters"]}, fails: need a user}
- {name: as nobody in particular, user: {token: $TOKEN, as: "", as-groups: []}}

# Credential plugins. ./plugin prints an ExecCredential whose status is its argument.
- {name: a token, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: ./plugin, args: [&good '{"token": "$TOKEN"}']}}}
- {name: v1beta1, user: {exec: {apiVersion: $V1beta1, command: ./plugin, args: [*good], env: [{name: VERSION, value: v1beta1}]}}}
- {name: a certificate, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: ./plugin, args: [$ADMIN_STATUS]}}}
- name: the cluster is described
  user: {exec: {apiVersion: $V1, interactiveMode: IfAvailable, provideClusterInfo: true, command: ./curious, args: [*good]}}
  cluster: {extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: ours}}]}
  files:
    curious: |
      #!/bin/sh
      for part in '"audience":"ours"' '"server":"https://127.0.0.1:$PORT"' '$ROOT_DATA' '"interactive":false'; do
        echo "$KUBERNETES_EXEC_INFO" | grep -qF "$part" || exit 1
      done
      exec ./plugin "$1"
- {name: a token beats a plugin, user: {token: $TOKEN, exec: {apiVersion: $V1, interactiveMode: Never, command: "false"}}}
- {name: it fails, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: "false"}}, fails: "plugin false failed: exit status: 1"}
- {name: it is missing, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: gone, installHint: Ask Ann.}}, fails: Ask Ann.}
- {name: it prints something else, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: echo, args: [hush]}}, fails: not an ExecCredential}
- {name: it gives nothing, user: {exec: {apiVersion: $V1, interactiveMode: Never, command: ./plugin, args: ["{}"]}}, fails: neither a token nor}
- {name: it answers in another version, user: {exec: {apiVersion: $V1beta1, command: ./plugin, args: [*good]}}, fails: apiVersion}
- {name: it needs a terminal, user: {exec: {apiVersion: $V1, interactiveMode: Always, command: ./plugin, args: [*good]}}, fails: not a terminal}
- {name: v1 needs interactiveMode, user: {exec: {apiVersion: $V1, command: ./plugin, args: [*good]}}, fails: interactiveMode}

# Finding the files
- {name: the default file, env: {KUBECONFIG: ""}, user: {token: hush}, files: {.kube/config: "$WORKING"}}
- {name: a list with gaps, env: {KUBECONFIG: "gone::empty:kubeconfig:kubeconfig:"}, files: {empty: ""}}
- {name: the first user wins, env: {KUBECONFIG: "first:kubeconfig"}, user: {token: hush}, files: {first: "users: [{name: test, user: {token: $TOKEN}}]"}}
- {name: entries are not mixed, env: {KUBECONFIG: "first:kubeconfig"}, files: {first: "users: [{name: test, user: {token: hush}}]"}, fails: refused the credentials}
- {name: an empty current-context is passed over, env: {KUBECONFIG: "first:kubeconfig"}, files: {first: "{current-context: '', users: null, preferences: {}}"}}
- {name: the first current-context wins, env: {KUBECONFIG: "first:kubeconfig"}, files: {first: "current-context: gone"}, fails: no context "gone"}
- name: paths start from the file that names them
  env: {KUBECONFIG: "sub/first:kubeconfig"}
  files: {sub/first: "users: [{name: test, user: {tokenFile: token}}]", sub/token: $TOKEN, token: hush}
- {name: a broken file in the list, env: {KUBECONFIG: "kubeconfig:broken"}, files: {broken: "users: [{token: hush"}, fails: not a valid kubeconfig}
- {name: a name twice in a file, env: {KUBECONFIG: "kubeconfig:twice"}, files: {twice: "users: [{name: a, user: {}}, {name: a, user: {}}]"}, fails: listed twice}
