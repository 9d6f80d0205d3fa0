// A real OpenID Connect provider for tests. Its sign-in page takes any password.
// Arguments: its port, the client's redirect URI, and a JSON file of each person's claims by subject.
const { createPrivateKey, generateKeyPairSync } = require("node:crypto");
const { readFileSync } = require("node:fs");

const [port, redirectUri, peopleFile] = process.argv.slice(2);

// The file is read for every request, so that a test can change or remove a person.
function findAccount(_context, subject) {
  const claims = JSON.parse(readFileSync(peopleFile, "utf8"))[subject];
  return claims && { accountId: subject, claims: () => ({ sub: subject, ...claims }) };
}

async function adjustReply(context, next) {
  if (context.path === "/favicon.ico") {
    context.status = 204;
    return;
  }
  await next();
  if (typeof context.body === "string") {
    // The built-in pages would make the browser fetch a font from the Internet.
    context.body = context.body.replaceAll(/@import [^;]*;/g, "");
  } else if (context.body?.device_code) {
    // Without an interval, a client must wait five seconds between polls.
    context.body.interval = 0.1;
  }
}

import(require.resolve("oidc-provider")).then(({ Provider }) => {
  // Node.js 20 sometimes hangs while it exports a newly generated key object, so read a copy.
  const privateKeyEncoding = { type: "pkcs8", format: "pem" };
  const generated = generateKeyPairSync("rsa", { modulusLength: 2048, privateKeyEncoding });
  const privateKey = createPrivateKey(generated.privateKey);
  const provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [
      {
        client_id: "surefoot",
        client_secret: "a s3cret: with+signs",
        redirect_uris: [redirectUri],
        grant_types: [
          "authorization_code",
          "refresh_token",
          "urn:ietf:params:oauth:grant-type:device_code",
        ],
      },
    ],
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    features: { deviceFlow: { enabled: true } },
    findAccount,
    issueRefreshToken: () => true,
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    pkce: { required: () => true },
    rotateRefreshToken: true,
  });
  provider.use(adjustReply);
  provider.listen(port, "127.0.0.1");
});
