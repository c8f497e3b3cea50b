// Every call that the gateway serves, through E2B's own JavaScript packages.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { get } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { NotFoundError, Sandbox, Template } from 'e2b'

const template = 'plain'

async function eventually(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(300)) {
    assert.ok(Date.now() < deadline, `${condition}`)
  }
}

const metadata = { 'job name': '50% & é=1' }
const sandbox = await Sandbox.create(template, { metadata, envs: { MODE: 'a b' }, timeoutMs: 600_000 })
const { commands, files, pty, sandboxId } = sandbox
assert.deepEqual((await sandbox.getInfo()).metadata, metadata)
const found = await Sandbox.list({ query: { metadata, state: ['running'] } }).nextItems()
assert.deepEqual(found.map((each) => each.sandboxId), [sandboxId])
await sandbox.setTimeout(900_000)
assert.ok((await sandbox.getInfo()).endAt - Date.now() > 800_000)

assert.equal((await commands.run('echo $MODE $PWD', { cwd: '/tmp' })).stdout, 'a b /tmp\n')
await assert.rejects(commands.run('exit 3'), { exitCode: 3 })
const reader = await commands.run('tr a-z A-Z', { background: true, stdin: true })
await reader.disconnect()
assert.ok((await commands.list()).some((each) => each.pid === reader.pid))
const again = await commands.connect(reader.pid)
await commands.sendStdin(reader.pid, 'typed\n')
await commands.closeStdin(reader.pid)
assert.equal((await again.wait()).stdout, 'TYPED\n')
assert.ok(await (await commands.run('sleep 1000', { background: true })).kill())

let shown = ''
const shell = await pty.create({ cols: 90, rows: 30, onData: (bytes) => (shown += Buffer.from(bytes)) })
await pty.resize(shell.pid, { cols: 100, rows: 50 })
await pty.sendInput(shell.pid, Buffer.from('stty size; exit\n'))
await shell.wait()
assert.match(shown, /50 100/)

const data = randomBytes(1 << 20)
const events = []
assert.ok(await files.makeDir('/w'))
const watch = await files.watchDir('/w', (event) => events.push(`${event.type} ${event.name}`))
await files.write('/w/a b', new Blob([data]))
await files.write([{ path: '/w/one', data: '1' }, { path: '/w/two', data: '2' }])
assert.ok(data.equals(await files.read('/w/a b', { format: 'bytes' })))
await files.rename('/w/two', '/w/three')
await files.remove('/w/one')
assert.deepEqual((await files.list('/w')).map((each) => each.name), ['a b', 'three'])
assert.equal((await files.getInfo('/w/three')).size, 1)
assert.equal(await files.exists('/w/one'), false)
await eventually(() => events.includes('create a b') && events.includes('remove one'))
await watch.stop()

const headers = { host: sandbox.getHost(49999), 'e2b-traffic-access-token': sandbox.trafficAccessToken }
const answer = await new Promise((resolve) => get(process.env.E2B_SANDBOX_URL, { headers }, resolve))
assert.match(answer.resume().headers.server, /Python/)

const { snapshotId } = await sandbox.createSnapshot()
assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((each) => each.snapshotId), [snapshotId])
for (const copy of [...(await sandbox.fork({ count: 2 })), await Sandbox.create(snapshotId)]) {
  assert.equal(await copy.files.read('/w/three'), '2')
  await copy.kill()
}
assert.ok(await Sandbox.deleteSnapshot(snapshotId))

assert.ok(await sandbox.pause())
assert.equal(await sandbox.isRunning(), false)
await Sandbox.connect(sandboxId)
assert.equal((await sandbox.getMetrics())[0].cpuCount, 1)
await sandbox.kill()
await assert.rejects(sandbox.getInfo(), NotFoundError)

const steps = Template().fromTemplate(template).copy('e2b_calls.mjs', '/src/').setWorkdir('/src')
await Template.build(steps, 'from-js', { cpuCount: 2, memoryMB: 512 })
const built = await Sandbox.create('from-js')
assert.equal((await built.commands.run('ls; nproc')).stdout, 'e2b_calls.mjs\n2\n')
console.log('passed')
