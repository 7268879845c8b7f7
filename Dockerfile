# The binary that releases offer for download. It is static, so it runs on any Linux, whatever its C library.
FROM rust:1.95-alpine AS build-static
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist

FROM scratch AS binary
COPY --from=build-static /src/target/dist/kube-berth /
ENTRYPOINT ["/kube-berth"]

# The images bring their own C library, so they use glibc, with which the tests and the benchmarks run.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist \
    && mkdir /out \
    && cp target/dist/kube-berth /out/ \
    && ln -s kube-berth /out/kube-scheduler

# Takes the place of upstream's image. kubeadm's kubeconfig is readable only by root.
FROM gcr.io/distroless/cc-debian13 AS kube-scheduler
COPY --from=build /out/ /usr/local/bin/
CMD ["kube-scheduler"]

FROM gcr.io/distroless/cc-debian13:nonroot AS kube-berth
COPY --from=build /out/kube-berth /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["kube-berth"]
