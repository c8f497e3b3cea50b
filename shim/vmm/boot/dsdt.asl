// The devices that a guest can't find by itself. The numbers are those of ../layout.h.
// An empty virtio slot answers with device ID 0, which Linux passes over.

#define SLOT(name, number, address, line)                                \
  Device (name) {                                                        \
    Name (_HID, "LNRO0005")                                              \
    Name (_UID, number)                                                  \
    Name (_CRS, ResourceTemplate () {                                    \
      Memory32Fixed (ReadWrite, address, 0x1000)                         \
      Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { line } \
    })                                                                   \
  }

#define MEMORY(name, number)                      \
  Device (name) {                                 \
    Name (_HID, EisaId ("PNP0C80"))               \
    Name (_UID, number)                           \
    Method (_STA) { Return (MSTA (number)) }      \
    Method (_CRS) { Return (MCRS (number)) }      \
  }
#define ANNOUNCE(name, number) If (MSTA (number)) { Notify (name, 1) }
#define EACH_RANGE(DO)                                            \
  DO (MEM0, 0) DO (MEM1, 1) DO (MEM2, 2) DO (MEM3, 3) \
  DO (MEM4, 4) DO (MEM5, 5) DO (MEM6, 6) DO (MEM7, 7) \
  DO (MEM8, 8) DO (MEM9, 9) DO (MEMA, 10) DO (MEMB, 11) \
  DO (MEMC, 12) DO (MEMD, 13) DO (MEME, 14) DO (MEMF, 15)

DefinitionBlock ("", "DSDT", 2, "RAMET ", "RAMETVMM", 1) {
  Name (_S5, Package () { 5, 0 })

  Scope (\_SB) {
    Device (COM1) {
      Name (_HID, EisaId ("PNP0501"))
      Name (_CRS, ResourceTemplate () {
        IO (Decode16, 0x3f8, 0x3f8, 1, 8)
        Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { 4 }
      })
    }

    Device (VGEN) {
      Name (_HID, "RMET0001")
      Name (_CID, "VM_Gen_Counter")
      Name (ADDR, Package () { 0xdf000, 0 })
    }

    // A number in the table of added memory, which the VMM writes.
    Method (MGET, 1, Serialized) {
      OperationRegion (NUMB, SystemMemory, 0xde000 + Arg0 * 8, 8)
      Field (NUMB, QWordAcc, NoLock, Preserve) { VALU, 64 }
      Return (VALU)
    }
    Method (MSTA, 1) {
      If (MGET (Arg0 * 2 + 1)) { Return (0xf) }
      Return (0)
    }
    Method (MCRS, 1, Serialized) {
      Name (LIST, ResourceTemplate () {
        QWordMemory (, , MinFixed, MaxFixed, Cacheable, ReadWrite, 0, 0, 0xfff, 0, 0x1000, , , SPAN)
      })
      CreateQWordField (LIST, SPAN._MIN, FRST)
      CreateQWordField (LIST, SPAN._MAX, LAST)
      CreateQWordField (LIST, SPAN._LEN, SIZE)
      FRST = MGET (Arg0 * 2)
      SIZE = MGET (Arg0 * 2 + 1)
      LAST = FRST + SIZE - 1
      Return (LIST)
    }
    EACH_RANGE (MEMORY)

    Device (GED0) {
      Name (_HID, "ACPI0013")
      Name (_CRS, ResourceTemplate () {
        Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { 23 }
        Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive) { 3 }
      })
      Method (_EVT, 1) {
        If (Arg0 == 23) { Notify (\_SB.VGEN, 0x80) } Else { EACH_RANGE (ANNOUNCE) }
      }
    }

    SLOT (VR00, 0, 0xd0000000, 5)
    SLOT (VR01, 1, 0xd0001000, 6)
    SLOT (VR02, 2, 0xd0002000, 7)
    SLOT (VR03, 3, 0xd0003000, 8)
    SLOT (VR04, 4, 0xd0004000, 9)
    SLOT (VR05, 5, 0xd0005000, 10)
    SLOT (VR06, 6, 0xd0006000, 11)
    SLOT (VR07, 7, 0xd0007000, 12)
    SLOT (VR08, 8, 0xd0008000, 13)
    SLOT (VR09, 9, 0xd0009000, 14)
    SLOT (VR10, 10, 0xd000a000, 15)
    SLOT (VR11, 11, 0xd000b000, 16)
    SLOT (VR12, 12, 0xd000c000, 17)
    SLOT (VR13, 13, 0xd000d000, 18)
    SLOT (VR14, 14, 0xd000e000, 19)
    SLOT (VR15, 15, 0xd000f000, 20)
    SLOT (VR16, 16, 0xd0010000, 21)
    SLOT (VR17, 17, 0xd0011000, 22)
  }
}
