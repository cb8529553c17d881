// `cargo xtask browser` sets the two variables.

export default {
  testDir: ".",
  outputDir: `${process.env.TARGET_DIR}/browser`,
  workers: 1,
  forbidOnly: true,
  reporter: "list",
  // Generous, because only a failing test waits it out.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: {
    actionTimeout: 30_000,
    screenshot: "only-on-failure",
    launchOptions: { executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] },
  },
};
