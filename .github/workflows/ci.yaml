name: ci
on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - name: Let tests make network namespaces of their own
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lints, rustdoc and tests
        run: .ci/run
  differential:
    strategy:
      fail-fast: false
      matrix:
        release: [1.35.7, 1.36.3, 1.37.0]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - run: scripts/test --release ${{ matrix.release }}
  kind:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: helm/kind-action@v1
        with:
          version: v0.30.0
          install_only: true
      - run: scripts/kind
  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories bans sources
  binary:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v7
      - run: docker build --target binary --tag binary .
      - name: Run it in an image that has no C library
        run: |
          docker run --rm --network none --volume "$PWD/examples:/examples:ro" binary \
            simulate -f /examples/nodes/general.yaml -f /examples/ordinary.yaml
      - run: docker cp "$(docker create binary):/kube-berth" "kube-berth-linux-$ARCH"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.arch }}
          path: kube-berth-linux-*
  build:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, differential, kind, dependencies, binary]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v7
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: |
          for target in kube-scheduler kube-berth; do
            image="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$target:${GITHUB_REF_NAME#v}-$ARCH"
            docker build --target "$target" --tag "$image" .
            docker push "$image"
          done
  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          for target in kube-scheduler kube-berth; do
            image="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/$target:${GITHUB_REF_NAME#v}"
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          sha256sum kube-berth-linux-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes kube-berth-linux-* SHA256SUMS
