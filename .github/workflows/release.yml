name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          # A static binary runs on every distribution, so its wheel has both tags.
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-musl, wheel_tags: manylinux_2_17 musllinux_1_2 }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-musl, wheel_tags: manylinux_2_17 musllinux_1_2 }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: macos-latest, target: x86_64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc, exe_suffix: .exe }
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
      EXE_SUFFIX: ${{ matrix.exe_suffix }}
      WHEEL_TAGS: ${{ matrix.wheel_tags }}
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      CC_aarch64_unknown_linux_musl: musl-gcc
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install --profile minimal --target "$TARGET" "$RUSTUP_TOOLCHAIN"
      - if: endsWith(matrix.target, '-musl')
        run: sudo apt-get update -qq && sudo apt-get install -y -qq musl-tools
      - name: Build the binary and its wheel
        run: |
          read -ra tags <<<"$WHEEL_TAGS"
          pipx run maturin build --release --target "$TARGET" --out dist ${tags[0]:+--compatibility "${tags[@]}"}
      - name: Check that the binary is static
        if: endsWith(matrix.target, '-musl')
        run: file "target/$TARGET/release/asb" | grep -E 'static(ally|-pie) linked'
      - name: Install the wheel and convert the sample
        # The runner for macOS has no Python for x86-64.
        if: matrix.target != 'x86_64-apple-darwin'
        run: pipx run --spec dist/*.whl asb convert samples/codex.jsonl --to pi --cwd . --output-dir target/demo --apply
      # `package.metadata.binstall` in Cargo.toml depends on this name and layout.
      - run: tar -czf "dist/asb-$TARGET.tar.gz" LICENSE README.md -C "target/$TARGET/release" "asb$EXE_SUFFIX"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz *.whl > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz ./*.whl SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
