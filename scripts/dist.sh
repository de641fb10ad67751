#!/bin/sh
# Builds a release archive for each platform into dist/, with a file of their checksums.
# VERSION names the release; PLATFORMS lists the GOOS/GOARCH pairs.
set -eu
cd "$(dirname "$0")/.."

version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}
platforms=${PLATFORMS:-linux/amd64 linux/arm64 darwin/arm64}

rm -rf dist
for platform in $platforms; do
	os=${platform%/*} arch=${platform#*/}
	name=kiln-$version-$os-$arch
	mkdir -p "dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
		go build -trimpath -ldflags "-s -w -X main.release=$version" -o "dist/$name/kiln" ./cmd/kiln
	cp -R LICENSE NOTICE repl/bind/data/LICENSE.go.txt README.md docs "dist/$name"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done

cd dist
if command -v sha256sum >/dev/null; then sha256sum -- *.tar.gz; else shasum -a 256 -- *.tar.gz; fi >SHA256SUMS
cat SHA256SUMS
