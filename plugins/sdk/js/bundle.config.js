/** How jco bundles a plugin. */
export default {
  external: [/^headrace:/],
  // The engine is a recent SpiderMonkey. jco's default would rewrite for a far older one.
  transform: { target: "es2024" },
  onLog(level, log, report) {
    report(log.code === "UNRESOLVED_IMPORT" ? "error" : level, log);
  },
};
