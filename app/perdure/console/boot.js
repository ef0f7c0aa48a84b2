// Loads the console. If the server goes away halfway, it waits for it and loads the page again.

try {
  await import("./main.js");
} catch (error) {
  if (!(error instanceof TypeError && /fetch|load|import/i.test(error.message))) throw error;
  document.body.textContent = "Reconnecting to the server…";
  // A browser never asks again for a module that it has failed to fetch, so only a reload helps.
  setInterval(
    () =>
      fetch(location.href).then(
        ({ ok }) => ok && location.reload(),
        () => {},
      ),
    1000,
  );
}
