# What a bundle says of itself. bundle.py adds the name, the version, the examples, the permissions and the Deployment.
apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  annotations:
    capabilities: Seamless Upgrades
    # Otherwise the console's uninstall offers to delete the resources too, which can reboot pools.
    console.openshift.io/disable-operand-delete: "true"
    description: Puts a NUMA topology exporter on each group of nodes, and runs a scheduler that uses its data.
    features.operators.openshift.io/fips-compliant: "false"
    features.operators.openshift.io/proxy-aware: "false"
    features.operators.openshift.io/tls-profiles: "true"
spec:
  displayName: Coppice
  description: |
    Coppice puts a NUMA topology exporter on each group of nodes, and runs a scheduler that places a pod only where one
    NUMA zone has room for it. Each group advances alone, so a slow or broken one holds up no other.

    It serves the resources of the NUMA Resources Operator, and OLM lets only one operator own them. Remove that
    operator's Subscription and ClusterServiceVersion first, keep its CRDs, and install Coppice in its namespace.
  keywords: [NUMA, topology, scheduler]
  maturity: alpha
  provider: {name: Coppice}
  # The operands run in the operator's namespace. With any other mode OLM would extend its Roles beyond that.
  installModes:
  - {type: OwnNamespace, supported: true}
  - {type: SingleNamespace, supported: false}
  - {type: MultiNamespace, supported: false}
  - {type: AllNamespaces, supported: false}
