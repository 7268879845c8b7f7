FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist \
    && mkdir /out \
    && cp target/dist/kube-berth /out/ \
    && ln -s kube-berth /out/kube-scheduler

# Takes the place of upstream's image. kubeadm's kubeconfig is readable only by root.
FROM gcr.io/distroless/cc-debian12 AS kube-scheduler
COPY --from=build /out/ /usr/local/bin/
CMD ["kube-scheduler"]

FROM gcr.io/distroless/cc-debian12:nonroot AS kube-berth
COPY --from=build /out/kube-berth /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["kube-berth"]
